#!/usr/bin/env bash
# Installs conda-forge's onnxruntime for C and C++, unless it is there: onnxruntime-cpp.sh FOLDER
exec "$(dirname "$0")/conda-env.sh" "$1" 'onnxruntime-cpp>=1.22=*_cpu'
