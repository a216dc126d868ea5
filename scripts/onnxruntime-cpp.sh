#!/usr/bin/env bash
# Installs conda-forge's onnxruntime for C and C++, unless it is there: onnxruntime-cpp.sh FOLDER
set -euo pipefail

[[ -e $1/lib/libonnxruntime.so ]] && exit
conda=$(command -v micromamba mamba conda | head -n 1) || true
"${conda:?onnxruntime needs micromamba, mamba or conda}" create -y -q -p "$1" \
  -c conda-forge --override-channels 'onnxruntime-cpp>=1.22=*_cpu'
