#!/usr/bin/env bash
# Makes or updates a Python environment: python-env.sh GROUP FOLDER PYTHON
# The groups are `dev`, `peers` and `mmcv`, which needs a conda and is left out without one.
# `bench` and `openmmlab` add to an environment of `peers`, and `mmdet` to one of `mmcv`.
set -euo pipefail

group=$1 folder=$2 python=$3
source "$(dirname "$0")/env-functions.sh"
requirements="$(dirname "$0")/requirements"
lists=("$requirements/$group"*.txt)
exit_if_current installed < <(cat "${lists[@]}")

echo "Setting up the $group environment in $folder"
create_with_torch() { conda_forge create "python=$(version_of "$python")" pip 'pytorch=*=cpu*' "$@"; }

if [[ ! -x $folder/bin/pip ]]; then
  if [[ $group == mmcv ]]; then
    # Only conda-forge has it compiled, for a few versions of Python and its own version of torch.
    if [[ -z $conda ]] || ! create_with_torch 'mmcv=2.2=cpu*'; then
      echo "Could not install mmcv from conda-forge, so the comparisons with it are left out"
      exit 0
    fi
  elif [[ $group == peers && -n $conda ]]; then
    create_with_torch 'torchvision=*=cpu*'
  else
    "$python" -m venv "$folder"
  fi
fi
options=("${lists[@]/#/--requirement=}")
[[ $group != bench && $group != openmmlab ]] || options+=(--no-deps)
pip_install "${options[@]}"
touch "$stamp"
