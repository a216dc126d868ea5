"""Records YOLOX-Nano's raw output on the demo's photo, so that the demo needs no model.

Needs onnxruntime and scikit-image. The model is Megvii's ONNX export at 416 x 416 (Apache-2.0).
"""

import argparse
from pathlib import Path

import numpy as np
import onnxruntime
from skimage.data import stereo_motorcycle

import foveal as fv

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", type=Path, help="yolox_nano.onnx")
model = parser.parse_args().model
batch, _ = fv.yolo.preprocess(stereo_motorcycle()[0], fv.yolo.preset("yolox", size=416))
(output,) = onnxruntime.InferenceSession(model).run(None, {"images": batch})
np.savez_compressed(Path(__file__).with_name("yolox_nano.npz"), output=output.astype(np.float16))
