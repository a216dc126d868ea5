#!/usr/bin/env bash
# Builds examples/detect against an installed foveal, and checks what it finds in a real photo:
#   check-detect-example.sh [BUILD_FOLDER]
set -euo pipefail
source "$(dirname "$0")/example-functions.sh"

"$root/scripts/system-packages.sh" opencv
build_example detect

if [[ ! -e $data/models/yolox_nano.onnx ]]; then
  echo "The example was built but not run: there is no model in $data. Set FOVEAL_DATA." >&2
  [[ -z ${CI:-} ]]
  exit
fi
# A photo that is wider than high and has to be shrunk, so that scale and padding both matter.
"$work/build/detect" "$data/models/yolox_nano.onnx" yolox 416 "$data/images/traffic.jpg" |
  tee "$work/found.txt"

python3 - "$work/found.txt" "$data/expected/detections.yolox_nano.json" <<'PYTHON'
import json
import sys
from pathlib import Path

found = [list(map(float, line.split())) for line in Path(sys.argv[1]).read_text().splitlines()[1:]]
expected = json.loads(Path(sys.argv[2]).read_text())["images"]["traffic.jpg"]["detections"]
if len(found) != len(expected):
    sys.exit(f"found {len(found)} objects, expected {len(expected)}")
for wanted in expected:
    if not any(
        label == wanted["class_id"]
        and abs(score - wanted["score"]) < 0.02
        and all(abs(got - side) < 2 for got, side in zip(box, wanted["box_xyxy"]))
        for label, score, *box in found
    ):
        sys.exit(f"did not find {wanted}")
print(f"All {len(expected)} model-labelled objects were found.")
PYTHON
