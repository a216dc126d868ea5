"""Detects a network's preset: from its metadata, then `--preset`, then a run on a blank image."""

import json
import re
from collections.abc import Sequence

import numpy as np

import foveal as fv
from foveal._types import Array
from foveal.cli._network import Network
from foveal.cli._other_tasks import TASKS, task_in_metadata, task_in_outputs
from foveal.cli._readings import Reading, readings_of
from foveal.yolo import Preset

_MAX_FALSE_DETECTIONS = 5  # A rough estimate. A trained detector finds nothing in a uniform image.
_MAX_CLASSES = 1 << 24  # A preset's limit. Used when the count is unknown, so any class passes.


def _family_in_metadata(network: Network) -> str | None:
    """Identifies Ultralytics' six-column exports, which all have the same shape."""
    head, arguments = network.metadata("head"), network.metadata("args")
    # Older exports have no head, and start their description with the name of the architecture.
    description = str(network.metadata("description"))
    is_old_rtdetr = not head and re.match(r"(?i)Ultralytics \S*rt-?detr", description)
    if head == "RTDETRDecoder" or is_old_rtdetr:
        return "rtdetr"
    has_nms = isinstance(arguments, dict) and arguments.get("nms") is True
    return "end_to_end" if has_nms or network.metadata("end2end") is True else None


def _check_task(network: Network, task: str | None, evidence: str) -> None:
    if task not in (None, "detect"):
        results = f" ({TASKS[task]})" if task in TASKS else ""
        raise ValueError(
            f"{network.path} is, by {evidence}, a model for the task {task!r}{results}. "
            "Only plain detection is supported"
        )


def _advice(readings: Sequence[Reading]) -> str:
    if not readings:
        return "Describe it in a preset file, and pass that as --preset"
    kinds = " or ".join(
        each.family + (f" with {each.num_classes} classes" if each.num_classes else "")
        for each in readings
    )
    flags = " or ".join(f"--preset {each.family}" for each in readings)
    return f"It could be {kinds}. If so, pass {flags}; else a preset file"


def _choose(
    readings: list[Reading], family: str | None, is_blank: bool, outputs_are: str
) -> Reading:
    evident = [each for each in readings if each.is_evident]
    chosen = [each for each in readings if each.family == family] if family else evident
    if len(chosen) == 1:
        return chosen[0]
    if family:
        problem = f"the preset {family} does not fit {outputs_are}"
    elif readings:
        problem = f"cannot determine the preset of {outputs_are}"
    else:
        problem = f"no built-in preset fits {outputs_are}"
    # Only NMS in the graph gives nothing but zeros.
    suppressed = [each for each in readings if is_blank and each.family == "end_to_end"]
    raise ValueError(f"{problem}. {_advice(evident or suppressed or readings)}")


def _check_pixel_range(network: Network, preset: Preset, black: Sequence[Array]) -> None:
    """Rejects YOLOv6 and others that have a decoded YOLOX's layout, but expect pixels in 0..1."""
    grey = np.full((1, 3, *network.size), preset.pad_value, network.dtype)
    before, after = (len(fv.yolo.postprocess(o, preset)[0]) for o in (black, network.run(grey)))
    if after >= before + _MAX_FALSE_DETECTIONS:
        fields = {"head": "yolox", "decoded_export": True, "num_classes": preset.num_classes}
        fields |= {"std": 255, "channel_order": "rgb", "resize": "center", "rounding": "nearest"}
        raise ValueError(
            f"{network.path} finds {after} objects in a grey image, so it does not take YOLOX's "
            f"pixels of 0 to 255. For RGB from 0 to 1, pass a preset file of {json.dumps(fields)}"
        )


def recognise(
    network: Network, given: Preset | str | None, name_count: int | None
) -> tuple[Preset, int | None]:
    """The preset, and the number of classes if the outputs show it.

    `given` is a preset file's content or a preset's name, and `name_count` counts the class names.
    """
    task = task_in_metadata(network)
    _check_task(network, task, "its metadata")
    outputs = network.run(np.zeros((1, 3, *network.size), network.dtype))
    shapes = ", ".join(str(list(output.shape)) for output in outputs)
    readings = readings_of(outputs, network.size, name_count)
    requested = fv.yolo.preset(given) if isinstance(given, str) else given
    family: str | None = requested.head if requested else None
    # It is a detector if its values fit a layout with objectness, or if the class names fit.
    has_objectness = outputs[0].ndim == 3 and family in ("yolov5", "yolox")
    is_detector = any(
        (has_objectness and each.family == family)
        or (name_count and each.num_classes == name_count)
        for each in readings
    )
    if task is None and not is_detector:
        _check_task(network, task_in_outputs(outputs, network.size), f"its outputs {shapes}")

    # A graph that was cut back to its raw heads keeps its metadata, so trust that only if it fits.
    metadata_family = _family_in_metadata(network)
    if any(each.family == metadata_family for each in readings):
        if family not in (None, metadata_family):
            raise ValueError(
                f"{network.path} is, by its metadata, {metadata_family} and not {family}. "
                "Leave out --preset"
            )
        family = metadata_family

    if isinstance(given, Preset):
        preset = given.replace(size=network.size)
        ends_in_class = preset.head in ("end_to_end", "rtdetr") and outputs[0].shape[-1:] == (6,)
        shown = None if ends_in_class or outputs[0].ndim == 2 else preset.num_classes
    else:
        names = f", with {name_count} class names" if name_count else ""
        described = f"{network.path}, whose outputs are {shapes}{names}"
        reading = _choose(readings, family, not outputs[0].any(), described)
        shown = reading.num_classes
        count = shown or name_count or _MAX_CLASSES
        name = given or reading.family
        preset = fv.yolo.preset(name, size=network.size, num_classes=count, **reading.changes)
    try:
        fv.yolo.postprocess(outputs, preset)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"the preset {preset.name} does not fit {network.path}: {error}"
        ) from error
    if preset.decoded_export and not isinstance(given, Preset):
        _check_pixel_range(network, preset, outputs)
    return preset, shown
