#!/usr/bin/env bash
# Builds examples/ocr against an installed foveal, and checks what it reads on a rendered page:
#   check-ocr-example.sh [BUILD_FOLDER]
# onnxruntime comes from conda-forge, and the models from the environment of `make test-peers`.
set -euo pipefail
source "$(dirname "$0")/example-functions.sh"

"$root/scripts/system-packages.sh" stb
build_onnxruntime_example ocr

python=$cache/peers/bin/python
models=$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/rapidocr/models
"$python" "$root/tests/rendered_page.py" "$work/page.png" >"$work/expected.txt"
"$work/build/read_page" "$models"/*_det_*.onnx "$models"/*_rec_*.onnx "$work/page.png" |
  diff "$work/expected.txt" -
echo "All $(wc -l <"$work/expected.txt") lines were read."
