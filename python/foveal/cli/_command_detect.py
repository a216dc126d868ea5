import argparse
import re
from pathlib import Path
from typing import Any

from foveal._extras import require
from foveal.cli._claims import TASKS
from foveal.cli._hub import WHERE_TO_GET_A_MODEL

_PRESETS = (
    "yolov5",
    "yolov8",
    "yolov10",
    "yolo11",
    "yolo26",
    "yolox",
    "ppyoloe",
    "end_to_end",
    "rtdetr",
)


def _preset(text: str) -> str | Path:
    if text.lower() in _PRESETS:
        return text.lower()
    if Path(text).exists():
        return Path(text)
    raise argparse.ArgumentTypeError(f"{text} is neither a file nor one of {', '.join(_PRESETS)}")


def _size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([1-9][0-9]{0,4})(?:x([1-9][0-9]{0,4}))?", text.lower())
    if match is None:
        raise argparse.ArgumentTypeError(f"expected a size like 640 or 640x384, got {text}")
    return int(match[2] or match[1]), int(match[1])


def _keypoints(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([1-9][0-9]{0,4})[x,]([23])", text.lower())
    if match is None:
        raise argparse.ArgumentTypeError(
            f"expected the number of keypoints and 2 or 3 fields for each, like 17x3, got {text}"
        )
    return int(match[1]), int(match[2])


def add_command(commands: Any) -> None:
    summary = "find objects, with any masks or keypoints, in photos with a YOLO or RT-DETR model"
    parser = commands.add_parser("detect", help=summary, description=summary)
    parser.set_defaults(run=run)
    add = parser.add_argument
    add("photos", nargs="+", type=Path, metavar="PHOTO_OR_FOLDER")
    add("--model", help="an .onnx file, or a Hugging Face repository: OWNER/NAME[:FILE]")
    add(
        "--preset",
        type=_preset,
        help=f"{', '.join(_PRESETS)} or a preset file (default: detected from the model)",
    )
    add("--task", choices=TASKS, help="what the model finds (default: detected from the model)")
    add(
        "--keypoints",
        type=_keypoints,
        metavar="PxD",
        help="a pose model's keypoints: 17x3 for 17 of (x, y, visibility), or 17x2 for (x, y)",
    )
    add(
        "-o",
        "--output",
        type=Path,
        default=Path("detections"),
        metavar="FOLDER",
        help="where to write the pictures and detections.json (default: detections)",
    )
    add("--score", type=float, help="keep scores above this (default: the preset's, 0.25)")
    add("--iou", type=float, help="the IoU threshold of NMS (default: the preset's)")
    add(
        "--max-detections",
        type=int,
        metavar="N",
        help="maximum detections per photo (default: the preset's, 300)",
    )
    add(
        "--classes",
        nargs="+",
        action="extend",
        metavar="CLASS",
        help="keep only these classes: names or numbers from 0, as in person,car or 0 2",
    )
    add("--multi-label", action="store_true", help="keep every class above the threshold")
    add("--class-agnostic", action="store_true", help="let classes suppress each other")
    add("--size", type=_size, metavar="W[xH]", help="the input size, for a dynamic-shape model")
    add("--names", type=Path, metavar="FILE", help="class names, one per line")
    add("--no-pictures", dest="pictures", action="store_false", help="write only the JSON")


def run(options: argparse.Namespace) -> int:
    if options.model is None:
        raise ValueError(f"name a model with --model. {WHERE_TO_GET_A_MODEL}")
    for module in ("PIL", "rich", "onnxruntime"):
        require(module, "foveal detect")
    from foveal.cli._detection_run import DetectionRun

    return DetectionRun(options).run()
