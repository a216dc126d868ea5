#!/usr/bin/env bash
# Makes or updates a Python environment: python-env.sh GROUP FOLDER PYTHON
# The groups are `dev`, `peers` and `mmcv`, which needs a conda and is left out without one.
# `bench` and `openmmlab` add to an environment of `peers`, and `mmdet` to one of `mmcv`.
set -euo pipefail

group=$1 folder=$2 python=$3
requirements="$(dirname "$0")/requirements"
lists=("$requirements/$group"*.txt)
stamp="$folder/installed-$(cat "${lists[@]}" | cksum | cut -d' ' -f1)"
[[ ! -e $stamp ]] || exit 0

echo "Setting up the $group environment in $folder"
conda=$(command -v micromamba mamba conda | head -n 1 || true)
# conda-forge has small CPU builds of torch; PyPI's brings gigabytes of CUDA.
create_with_torch() {
  version=$("$python" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
  "$conda" create -y -q -p "$folder" -c conda-forge --override-channels \
    "python=$version" pip 'pytorch=*=cpu*' "$@"
}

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
options=(-q --disable-pip-version-check)
[[ $group != bench && $group != openmmlab ]] || options+=(--no-deps)
PIP_ROOT_USER_ACTION=ignore "$folder/bin/pip" install "${options[@]}" "${lists[@]/#/--requirement=}"
touch "$stamp"
