#!/usr/bin/env bash
# Makes an environment of the oldest versions that pyproject.toml allows:
# oldest-env.sh build|run|torch FOLDER PYTHON
#
# `build` has the build requirements, and `run` NumPy and every extra but torch, on the oldest
# Python. `torch` has that extra, on PYTHON's version.
set -euo pipefail

group=$1 folder=$2 python=$3
scripts=$(dirname "$0")
source "$scripts/env-functions.sh"
pins=$("$python" "$scripts/minimums.py" "$group")
if [[ $group == torch ]]; then
  version=$(version_of "$python")
else
  version=$("$python" "$scripts/minimums.py" python | sed 's/python==//')
fi
[[ $group != run ]] || pins+=$'\n'$(cat "$scripts"/requirements/{oldest,*-detect}.txt)
exit_if_current installed <<<"$version $pins"

echo "Setting up the oldest $group environment in $folder"
rm -rf "$folder"
create() { conda_forge create "python=$version" "$@"; }
if [[ $group == torch && -n $conda ]]; then
  mapfile -t packages < <(sed -E 's/^torch=/pytorch=/; s/==(.*)/=\1.*=cpu*/' <<<"$pins")
  create "${packages[@]}"
else
  if [[ -n $conda ]]; then create pip; else "python$version" -m venv "$folder"; fi
  pip_install --requirement <(echo "$pins")
fi
touch "$stamp"
