#!/usr/bin/env bash
# Makes or updates a Python environment: python-env.sh dev|peers|bench FOLDER PYTHON
# `bench` adds to an environment of `peers`.
set -euo pipefail

group=$1 folder=$2 python=$3
requirements="$(dirname "$0")/requirements"
lists=("$requirements/$group"*.txt)
stamp="$folder/installed-$(cat "${lists[@]}" | cksum | cut -d' ' -f1)"
[[ ! -e $stamp ]] || exit 0

echo "Setting up the $group environment in $folder"
conda=$(command -v micromamba mamba conda | head -n 1 || true)
if [[ ! -x $folder/bin/pip ]]; then
  if [[ $group == peers && -n $conda ]]; then
    # conda-forge has small CPU builds of torch; PyPI's brings gigabytes of CUDA.
    version=$("$python" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
    "$conda" create -y -q -p "$folder" -c conda-forge --override-channels \
      "python=$version" pip 'pytorch=*=cpu*' 'torchvision=*=cpu*'
  else
    "$python" -m venv "$folder"
  fi
fi
options=(-q --disable-pip-version-check)
[[ $group != bench ]] || options+=(--no-deps)
PIP_ROOT_USER_ACTION=ignore "$folder/bin/pip" install "${options[@]}" "${lists[@]/#/--requirement=}"
touch "$stamp"
