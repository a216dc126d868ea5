#!/usr/bin/env bash
# Makes an environment of conda-forge's packages, unless it is there: conda-env.sh FOLDER PACKAGE...
set -euo pipefail

folder=$1
stamp="$folder/created-$(cksum <<<"${*:2}" | cut -d' ' -f1)"
[[ ! -e $stamp ]] || exit 0

conda=$(command -v micromamba mamba conda | head -n 1 || true)
if [[ -z $conda ]]; then
  echo "foveal: ${*:2} must come from conda-forge. Install micromamba, mamba or conda." >&2
  exit 1
fi
action=create
[[ ! -d $folder/conda-meta ]] || action=install
"$conda" "$action" -y -q -p "$folder" -c conda-forge --override-channels "${@:2}"
touch "$stamp"
