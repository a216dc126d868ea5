"""Describes this machine, and measures its peak memory bandwidth and FLOP/s."""

import os
import platform
import subprocess
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import foveal as fv

PROBE = Path(os.environ.get("BUILD") or Path(__file__).parents[1] / "build", "benchmarks/peaks")

PEER_PACKAGES = {
    "NumPy": "numpy",
    "torch": "torch",
    "torchvision": "torchvision",
    "Paddle": "paddlepaddle",
    "onnxruntime": "onnxruntime",
    "OpenVINO": "openvino",
    "spconv": "spconv",
    "OpenCV": "opencv-python-headless",
    "kornia-rs": "kornia-rs",
    "powerboxes": "powerboxes",
    "fpsample": "fpsample",
    "napf": "napf",
    "pykdtree": "pykdtree",
    "SciPy": "scipy",
    "pycocotools": "pycocotools",
    "RapidOCR": "rapidocr",
    "transformers": "transformers",
    "Ultralytics": "ultralytics-opencv-headless",
}


@dataclass(frozen=True)
class Peaks:
    """Bytes read, bytes written and float32 operations, per second."""

    read: float
    write: float
    flops: float

    @staticmethod
    def measure(threads: int) -> "Peaks":
        return Peaks(*map(float, subprocess.check_output([PROBE, str(threads)]).split()))

    def floor(self, read_bytes: float, written_bytes: float, flops: float) -> float:
        """Seconds, if reading, writing and arithmetic overlapped perfectly."""
        return max(read_bytes / self.read, written_bytes / self.write, flops / self.flops)


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    fields = {key.strip(): value.strip() for key, _, value in (s.partition(":") for s in lines)}
    name = fields.get("model name") or platform.processor() or platform.machine()
    if "cpu family" in fields:
        name += f" (family {fields['cpu family']}, model {fields['model']})"
    return f"{name}, virtual" if "hypervisor" in fields.get("flags", "").split() else name


def describe_machine() -> dict[str, Any]:
    """What must be the same for two runs to share a table."""
    peers = {name: metadata.version(package) for name, package in PEER_PACKAGES.items()}
    return {
        "processor": processor(),
        "cores": fv.get_num_threads(),
        "simd": next(backend.detail for backend in fv.describe_backends() if backend.name == "cpu"),
        "build": subprocess.check_output([PROBE, "--version"], text=True).strip(),
        "versions": {"foveal": fv.__version__, "Python": platform.python_version(), **peers},
    }
