"""Ultralytics for the benchmarks and the tests: offline, and without its effects on the process."""

import contextlib
import os
import tempfile
from collections.abc import Iterator

import numpy as np

#: For its settings, and for exports. It is deleted at exit.
FOLDER = tempfile.TemporaryDirectory(prefix="foveal-ultralytics-")


@contextlib.contextmanager
def contained() -> Iterator[None]:
    """Surrounds its import and the loading of a model, which reconfigure other libraries."""
    import cv2
    import torch
    from PIL import Image

    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
    os.environ.update(YOLO_CONFIG_DIR=FOLDER.name)
    environment, functions = dict(os.environ), (Image.open, torch.save)
    opencv_threads, torch_threads = cv2.getNumThreads(), torch.get_num_threads()
    try:
        with np.printoptions():
            yield
    finally:
        os.environ.clear()
        os.environ.update(environment)
        Image.open, torch.save = functions
        cv2.setNumThreads(opencv_threads)
        torch.set_num_threads(torch_threads)
        torch.set_printoptions(profile="default")
