#!/usr/bin/env bash
# Builds examples/ocr against an installed foveal, and checks what it reads on a rendered page:
#   check-ocr-example.sh [BUILD_FOLDER]
# onnxruntime comes from conda-forge, and the models from the environment of `make test-peers`.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
build=${1:-$root/build}
cache=${CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/foveal}
runtime=$cache/onnxruntime-cpp
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"$root/scripts/onnxruntime-cpp.sh" "$runtime"
"$root/scripts/system-packages.sh" stb
cmake --build "$build"
cmake --install "$build" --prefix "$work/prefix" >/dev/null
# That onnxruntime needs the newer libstdc++ beside it.
cmake -S "$root/examples/ocr" -B "$work/build" -G Ninja --log-level=WARNING \
  -DCMAKE_PREFIX_PATH="$work/prefix;$runtime" -DCMAKE_CXX_FLAGS="-Wall -Wextra -Werror" \
  -DCMAKE_EXE_LINKER_FLAGS="-L$runtime/lib -Wl,-rpath,$runtime/lib"
cmake --build "$work/build"

python=$cache/peers/bin/python
models=$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/rapidocr/models
"$python" "$root/tests/rendered_page.py" "$work/page.png" >"$work/expected.txt"
"$work/build/read_page" "$models"/*_det_*.onnx "$models"/*_rec_*.onnx "$work/page.png" |
  diff "$work/expected.txt" -
echo "All $(wc -l <"$work/expected.txt") lines were read."
