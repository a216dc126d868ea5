#!/usr/bin/env bash
# Exports the detector of examples/lidar, and runs that file on a real sweep with the installed
# plug-in: from the example's C++ program, and in the oldest onnxruntime. Both must find what torch
# does. It needs the environment of `make test-peers`: check-lidar-example.sh [BUILD_FOLDER]
set -euo pipefail
source "$(dirname "$0")/example-functions.sh"

sweep=$data/lidar/kitti_000008_front.bin
"$root/scripts/oldest-env.sh" run "$cache/oldest-run" "$cache/dev/bin/python"
build_onnxruntime_example lidar

PYTHONPATH=$root/python:$root/examples/lidar "$cache/peers/bin/python" -B - "$work" "$sweep" <<'END'
import sys
import numpy as np, torch
import export_detector

work, sweep = sys.argv[1:]
sys.argv[1:] = [f"{work}/second.onnx", "--untrained", sweep]
export_detector.main()
points = torch.from_numpy(np.fromfile(sweep, "f").reshape(-1, 4))
with torch.no_grad():
    boxes, scores, classes = export_detector.untrained(points)(points)
np.savetxt(f"{work}/torch.txt", np.column_stack([classes, scores, boxes]))
END
"$work/build/detect_sweep" "$work/second.onnx" "$sweep" >"$work/cpp.txt"
: >"$work/empty.bin"
"$work/build/detect_sweep" "$work/second.onnx" "$work/empty.bin" | diff /dev/null -

"$cache/oldest-run/bin/python" - "$work" "$sweep" "$work"/prefix/lib*/libfoveal_onnxruntime.so <<'END'
import sys
import numpy as np, onnxruntime

work, sweep, plugin = sys.argv[1:]
options = onnxruntime.SessionOptions()
options.register_custom_ops_library(plugin)
session = onnxruntime.InferenceSession(f"{work}/second.onnx", options)
boxes, scores, classes = session.run(None, {"points": np.fromfile(sweep, "f").reshape(-1, 4)})
expected = np.loadtxt(f"{work}/torch.txt")
assert len(expected) > 10
for found in np.loadtxt(f"{work}/cpp.txt"), np.column_stack([classes, scores, boxes]):
    # Rounding may swap boxes of nearly equal scores.
    assert found.shape == expected.shape, (found.shape, expected.shape)
    assert abs(found[:, None] - expected).max(2).min(0).max() < 1e-3
print(f"All {len(expected)} boxes were found, in C++ and in onnxruntime {onnxruntime.__version__}.")
END
