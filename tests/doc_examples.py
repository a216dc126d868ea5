"""The fenced examples of the README and the docs, and how to run them."""

import contextlib
import io
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

import pytest

from foveal.cli import main
from real_data import real_data

ROOT = Path(__file__).resolve().parents[1]

#: The real file behind each file name in an example.
FILES = {
    "photo.jpg": "images/traffic.jpg",
    "holiday/": "images",
    "yolox_nano.onnx": "models/yolox_nano.onnx",
    "yolov8n.onnx": "models/yolov8n_int8.onnx",
    "yolov8n-seg.onnx": "models/yolov8n-seg_int8.onnx",
    "detector.onnx": "models/yolox_nano.onnx",
    "yolo11n-pose.onnx": "models/yolo11n-pose.onnx",
    "sweep.bin": "lidar/kitti_000008_front.bin",
    "scan.pcd": "pointclouds/lamppost.pcd",
}

# The first that matches decides which tests run an example.
_NEEDS = {
    "cuda": r"cuda|cupy",
    "opencl": r"opencl",
    "paddle": r"paddle",
    "peers": r"torch|cv2|onnx",
    "nothing": r"",
}


@dataclass
class Example:
    location: str
    language: str
    code: str

    @property
    def is_runnable(self):
        """`foveal run` replaces its process, so it has tests of its own."""
        return self.language == "python" or bool(re.match("foveal (?!run )", self.code))

    @property
    def needs(self):
        bare = re.sub(r"#.*", "", self.code)
        return next(name for name, pattern in _NEEDS.items() if re.search(pattern, bare))

    def run(self):
        """Runs in the current folder. It must print what its `# prints:` comments say, if any."""
        for name in FILES.keys() & set(re.findall(r"[\w.-]+/?", self.code)):
            Path(name).symlink_to(real_data(FILES[name]))
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            if self.language == "python":
                exec(compile(self.code, self.location, "exec"), {})
            else:
                assert main(shlex.split(self.code, comments=True)[1:]) == 0
        if promised := re.findall(r"# prints: (.*)", self.code):
            assert printed.getvalue().splitlines() == promised


def _blocks():
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
        text = page.read_text(encoding="utf-8")
        for block in re.finditer(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
            first = text.count("\n", 0, block.start(2)) + 1
            # Each line of shell is an example of its own.
            parts = block[2].splitlines() if block[1] == "sh" else [block[2]]
            for line, code in enumerate(parts, first):
                if code.strip() and not (block[1] == "sh" and code.startswith("#")):
                    yield Example(f"{page.name}:{line}", block[1], code)


EXAMPLES = list(_blocks())


def for_each(examples):
    return pytest.mark.parametrize("example", examples, ids=lambda example: example.location)


def for_each_that_needs(*needs):
    return for_each([each for each in EXAMPLES if each.is_runnable and each.needs in needs])
