"""Works out a network's preset: from its metadata, then `--preset`, then a run on a blank image."""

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

_MAX_PHANTOMS = 5  # A trained detector finds nothing in a plain image.
_MAX_CLASSES = 1 << 24  # A preset's limit, which lets any class of an unknown number through.


def _family_of(given: Preset | str | None) -> str | None:
    if given is None:
        return None
    return (fv.yolo.preset(given) if isinstance(given, str) else given).head


def _family_in_metadata(network: Network) -> str | None:
    """Ultralytics' exports of six columns, which their shape does not tell apart."""
    head, arguments = network.metadata("head"), network.metadata("args")
    # Older exports have no head, and start their description with the name of the architecture.
    description = str(network.metadata("description"))
    if head == "RTDETRDecoder" or (
        not head and re.match(r"(?i)Ultralytics \S*rt-?detr", description)
    ):
        return "rtdetr"
    has_nms = isinstance(arguments, dict) and arguments.get("nms") is True
    return "end_to_end" if has_nms or network.metadata("end2end") is True else None


def _refuse_other_task(network: Network, task: str | None, evidence: str) -> None:
    if task not in (None, "detect"):
        results = f" ({TASKS[task]})" if task in TASKS else ""
        raise ValueError(
            f"{network.path} is, by {evidence}, a model for the task {task!r}{results}. "
            "Only plain detection is supported"
        )


def _shapes(outputs: Sequence[Array]) -> str:
    return ", ".join(str(list(output.shape)) for output in outputs)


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
        problem = f"nothing settles the preset of {outputs_are}"
    else:
        problem = f"no built-in preset fits {outputs_are}"
    # Only NMS in the graph gives nothing but zeros.
    suppressed = [each for each in readings if is_blank and each.family == "end_to_end"]
    raise ValueError(f"{problem}. {_advice(evident or suppressed or readings)}")


def _check_pixel_range(network: Network, preset: Preset, black: Sequence[Array]) -> None:
    """YOLOv6 and others have the layout of a decoded YOLOX. Its pixels of 0 to 255 blind them."""
    grey = np.full((1, 3, *network.size), preset.pad_value, network.dtype)
    before, after = (len(fv.yolo.postprocess(o, preset)[0]) for o in (black, network.run(grey)))
    if after >= before + _MAX_PHANTOMS:
        fields = {"head": "yolox", "decoded_export": True, "num_classes": preset.num_classes}
        fields |= {"std": 255, "channel_order": "rgb", "resize": "center", "rounding": "nearest"}
        raise ValueError(
            f"{network.path} finds {after} objects in a grey image, so it does not take YOLOX's "
            f"pixels of 0 to 255. For RGB from 0 to 1, pass a preset file of {json.dumps(fields)}"
        )


def recognise(
    network: Network, given: Preset | str | None, named: int | None
) -> tuple[Preset, int | None]:
    """The preset, and the number of classes if the outputs show it.

    `given` is a preset file's content or a preset's name, and `named` counts the class names.
    """
    task = task_in_metadata(network)
    _refuse_other_task(network, task, "its metadata")
    outputs = network.run(np.zeros((1, 3, *network.size), network.dtype))
    described = f"{network.path}, whose outputs are {_shapes(outputs)}"
    readings = readings_of(outputs, network.size, named)
    family = _family_of(given)
    # Layouts with an objectness leave no doubt once their values fit, and others once names do.
    has_objectness = outputs[0].ndim == 3 and family in ("yolov5", "yolox")
    is_detector = any(
        (has_objectness and each.family == family) or (named and each.num_classes == named)
        for each in readings
    )
    if task is None and not is_detector:
        evidence = f"its outputs {_shapes(outputs)}"
        _refuse_other_task(network, task_in_outputs(outputs, network.size), evidence)

    # Metadata outlives a graph that is cut back to its raw heads, so it counts only if it fits.
    noted = _family_in_metadata(network)
    if any(each.family == noted for each in readings):
        if family not in (None, noted):
            raise ValueError(
                f"{network.path} is, by its metadata, {noted} and not {family}. Leave out --preset"
            )
        family = noted

    if isinstance(given, Preset):
        preset = given.replace(size=network.size)
        ends_in_class = preset.head in ("end_to_end", "rtdetr") and outputs[0].shape[-1:] == (6,)
        shown = None if ends_in_class or outputs[0].ndim == 2 else preset.num_classes
    else:
        names = f", with {named} class names" if named else ""
        reading = _choose(readings, family, not outputs[0].any(), described + names)
        shown = reading.num_classes
        count = shown or named or _MAX_CLASSES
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
