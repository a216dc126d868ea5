"""What a model's metadata, and then the user, say that the model is."""

import argparse
import re
from dataclasses import dataclass

from foveal.cli._network import Network
from foveal.yolo import Preset

TASKS = ("detect", "segment", "pose", "obb")
#: By a part of the name of Ultralytics' head. The first that matches counts.
_TASKS_OF_HEADS = ("classify", "semantic", "depth", "segment", "pose", "obb")
#: These are exported either end to end, or with the head of YOLOv8.
_TWO_HEADED = ("yolov10", "yolo26")


@dataclass(frozen=True)
class Claims:
    """None is for what is left open. `family` is a preset's head, or "yolo26"."""

    family: str | None = None
    task: str | None = None
    keypoints: tuple[int, ...] | None = None

    def allow(self, preset: Preset) -> bool:
        is_either = self.family in _TWO_HEADED and preset.head in ("end_to_end", "yolov8")
        return (
            (self.family in (None, preset.name) or is_either)
            and self.task in (None, preset.task)
            and self.keypoints in (None, tuple(preset.keypoints))
        )

    def applied_to(self, preset: Preset) -> Preset:
        task, keypoints = self.task or preset.task, self.keypoints or preset.keypoints
        return preset.replace(task=task, keypoints=keypoints)

    def completed_by(self, other: "Claims", source: str) -> "Claims":
        """Fills in what is open. `source` names these claims, in case `other` contradicts them."""
        for flag, ours, theirs in (
            ("--preset", self.family, other.family),
            ("--task", self.task, other.task),
            ("--keypoints", self.keypoints, other.keypoints),
        ):
            agrees = ours == theirs or (ours == "end_to_end" and theirs in _TWO_HEADED)
            if ours and theirs and not agrees:
                raise ValueError(f"{source} {ours} and not {theirs}. Leave out {flag}")
        return Claims(
            self.family or other.family, self.task or other.task, self.keypoints or other.keypoints
        )


def claims_of_metadata(network: Network) -> Claims:
    """Ultralytics'. Its older exports have no head, and name the architecture in a description."""
    head, arguments, shape = map(network.metadata, ("head", "args", "kpt_shape"))
    is_shape = isinstance(shape, (list, tuple)) and [type(each) for each in shape] == [int, int]
    task = network.metadata("task") or next(
        (task for task in _TASKS_OF_HEADS if task in str(head).lower()), "pose" if shape else None
    )
    if task not in (None, *TASKS):
        raise ValueError(
            f"{network.path} is, by its metadata, a model for the task {task!r}. "
            f"The tasks that foveal decodes are {', '.join(TASKS)}"
        )
    description = str(network.metadata("description"))
    if head == "RTDETRDecoder" or (
        not head and re.match(r"(?i)Ultralytics \S*rt-?detr", description)
    ):
        return Claims("rtdetr", task)
    has_nms = isinstance(arguments, dict) and arguments.get("nms") is True
    is_end_to_end = has_nms or network.metadata("end2end") is True
    keypoints = tuple(shape) if is_shape and task == "pose" else None
    return Claims("end_to_end" if is_end_to_end else None, task, keypoints)


def claims_of_user(options: argparse.Namespace, preset: Preset | None) -> Claims:
    """`preset` is that of `--preset`. Its task is "detect" unless a file says otherwise."""
    if options.keypoints and options.task not in (None, "pose"):
        raise ValueError(f"--keypoints is for --task pose, and not for {options.task}")
    flags = Claims(None, "pose" if options.keypoints else options.task, options.keypoints)
    if preset is None:
        return flags
    family = preset.name if preset.name in _TWO_HEADED else preset.head
    task = None if preset.task == "detect" else preset.task
    keypoints = tuple(preset.keypoints) if preset.task == "pose" else None
    return Claims(family, task, keypoints).completed_by(flags, "the preset file has")
