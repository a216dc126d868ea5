#!/usr/bin/env bash
# Makes an environment of conda-forge's packages, unless it is there: conda-env.sh FOLDER PACKAGE...
set -euo pipefail

folder=$1
source "$(dirname "$0")/env-functions.sh"
exit_if_current created <<<"${*:2}"

if [[ -z $conda ]]; then
  echo "foveal: ${*:2} must come from conda-forge. Install micromamba, mamba or conda." >&2
  exit 1
fi
action=create
[[ ! -d $folder/conda-meta ]] || action=install
conda_forge "$action" "${@:2}"
touch "$stamp"
