#!/usr/bin/env bash
# Installs torchvision's own tests from conda-forge: torchvision-tests.sh FOLDER
# Without conda it does nothing, and tests/peers/test_torchvision_suite.py says so.
set -euo pipefail

folder=$1 version=0.25
conda=$(command -v micromamba mamba conda | head -n 1 || true)
[[ -n $conda && ! -e $folder/installed-$version ]] || exit 0

echo "Installing torchvision's tests in $folder"
# By its address, because by name it would bring a torchvision of its own. It is plain Python, so
# one platform's package serves all.
url=$(CONDA_SUBDIR=linux-64 "$conda" search --json -c conda-forge --override-channels \
  "torchvision-tests=$version" | grep -o '[a-z]*://[^"]*/torchvision-tests-[^"]*' | sort | tail -n 1)
rm -rf "$folder"
"$conda" create -y -q -p "$folder" "$url"
touch "$folder/installed-$version"
