#!/usr/bin/env bash
# Installs what is missing of requirements/apt-GROUP.txt: system-packages.sh GROUP
set -euo pipefail

list="$(dirname "$0")/requirements/apt-$1.txt"
packages=$(sed 's/#.*//' "$list" | xargs)

if ! command -v apt-get >/dev/null; then
  echo "foveal: there is no apt here. If the next steps fail, install your system's" >&2
  echo "equivalents of: $packages" >&2
  exit 0
fi

missing=()
for package in $packages; do
  [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
    missing+=("$package")
done
((${#missing[@]} > 0)) || exit 0

as_root=()
if ((EUID != 0)); then
  if ! command -v sudo >/dev/null; then
    echo "foveal: run this as root, then try again: apt-get install ${missing[*]}" >&2
    exit 1
  fi
  as_root=(sudo)
fi
echo "Installing ${missing[*]}"
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
  apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
