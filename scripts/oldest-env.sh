#!/usr/bin/env bash
# Makes an environment of the oldest versions that pyproject.toml allows:
# oldest-env.sh build|run|torch FOLDER PYTHON
#
# `build` has the build requirements, and `run` NumPy and every extra but torch, on the oldest
# Python. `torch` has that extra, on PYTHON's version.
set -euo pipefail

group=$1 folder=$2 python=$3
scripts=$(dirname "$0")
pins=$("$python" "$scripts/minimums.py" "$group")
if [[ $group == torch ]]; then
  version=$("$python" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
else
  version=$("$python" "$scripts/minimums.py" python | sed 's/python==//')
fi
[[ $group != run ]] || pins+=$'\n'$(cat "$scripts"/requirements/{oldest,*-detect}.txt)
stamp="$folder/installed-$(cksum <<<"$version $pins" | cut -d' ' -f1)"
[[ ! -e $stamp ]] || exit 0

echo "Setting up the oldest $group environment in $folder"
rm -rf "$folder"
conda=$(command -v micromamba mamba conda | head -n 1 || true)
create() { "$conda" create -y -q -p "$folder" -c conda-forge --override-channels "python=$version" "$@"; }
if [[ $group == torch && -n $conda ]]; then
  # conda-forge has small CPU builds of torch; PyPI's brings gigabytes of CUDA.
  mapfile -t packages < <(sed -E 's/^torch=/pytorch=/; s/==(.*)/=\1.*=cpu*/' <<<"$pins")
  create "${packages[@]}"
else
  if [[ -n $conda ]]; then create pip; else "python$version" -m venv "$folder"; fi
  PIP_ROOT_USER_ACTION=ignore "$folder/bin/pip" install -q --disable-pip-version-check \
    --requirement <(echo "$pins")
fi
touch "$stamp"
