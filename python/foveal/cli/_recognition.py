"""Decides on a network's preset: by its metadata, then the user's flags, then its outputs.

Of the built-in presets that fit the outputs, the claims of the metadata and the flags strike out
those that differ. One must remain, with a claim or evidence for its head and for its task.
Otherwise the error gives the flags that choose among them.
"""

import dataclasses
import json
from collections.abc import Sequence

import numpy as np

import foveal as fv
from foveal.cli._claims import Claims
from foveal.cli._evidence import Evidence, are_normalized, extra_columns
from foveal.yolo import Preset

_MAX_CLASSES = 1 << 24  # A preset's limit. Used when the count is unknown, so any class passes.
_MAX_FALSE_DETECTIONS = 5  # A rough estimate. A trained detector finds nothing in a uniform image.


def _choices(evidence: Evidence, presets: Sequence[Preset], claims: Claims) -> list[Preset]:
    """What the claims allow, narrowed to the heads and then the tasks that the outputs show."""
    choices = [p for p in presets if claims.allow(p) and (claims.family or evidence.is_credible(p))]
    for is_preferred in (
        lambda p: p.name == claims.family,
        evidence.shows_head,
        evidence.shows_task,
    ):
        choices = list(filter(is_preferred, choices)) or choices
    return choices


def _settled(evidence: Evidence, presets: Sequence[Preset], claims: Claims) -> Preset | None:
    choices = _choices(evidence, presets, claims)
    if len(choices) != 1:
        return None
    (preset,) = choices
    # A lone choice needs only the exact shapes of raw heads, or class names that agree. But for
    # YOLOv5's columns, which are YOLOX's too, names prove nothing.
    has_names = preset.num_classes == evidence.name_count and preset.head not in ("yolov5", "yolox")
    has_head = claims.family or evidence.shows_head(preset) or evidence.rows.ndim != 3 or has_names
    return preset if has_head and (claims.task or evidence.shows_task(preset)) else None


def _as_claimed(evidence: Evidence, metadata: Claims, claims: Claims) -> Preset | None:
    """Takes the claims' word for an export that is not listed, for its unusual number of rows."""
    rows = evidence.rows
    is_open = claims.task == "pose" and claims.keypoints is None
    if is_open or rows.ndim != 3 or any(map(claims.allow, evidence.fitting)):
        return None
    head = claims.family or "yolov8"
    shown = {each.head for each in evidence.fitting_any if evidence.shows_head(each)} - {"rtdetr"}
    is_sure = metadata.family or head == "end_to_end"  # Its rows may equal a grid's by chance.
    if not (is_sure or head in shown or (claims.family and not shown)):
        return None
    preset = claims.applied_to(fv.yolo.preset(head, size=evidence.network.size))
    table = rows[0].T if head == "yolov8" else rows[0]
    count = table.shape[1] - (5 if head in ("yolov5", "yolox") else 4) - extra_columns(preset)
    if head == "ppyoloe" and evidence.outputs[-1].ndim == 3:
        count = evidence.outputs[-1].shape[1]
    if not evidence.shows_class_count(preset):
        count = evidence.name_count or _MAX_CLASSES
    elif not (0 < count <= len(table) or count in (80, evidence.name_count)):
        return None  # More classes than rows: the two are being mistaken for each other.
    if (boxes := table[:, :4]).any():
        preset.normalized = are_normalized(boxes)
    return preset.replace(num_classes=count, decoded_export=head == "yolox")


def _check_pixel_range(evidence: Evidence, preset: Preset) -> None:
    """Rejects YOLOv6 and others that have a decoded YOLOX's layout, but expect pixels in 0..1."""
    if not preset.decoded_export:
        return
    network = evidence.network
    grey = network.run(np.full((1, 3, *network.size), preset.pad_value, network.dtype))
    before, after = (len(fv.yolo.postprocess(o, preset)[0]) for o in (evidence.outputs, grey))
    if after >= before + _MAX_FALSE_DETECTIONS:
        fields = {"head": "yolox", "decoded_export": True, "num_classes": preset.num_classes}
        fields |= {"std": 255, "channel_order": "rgb", "resize": "center", "rounding": "nearest"}
        raise ValueError(
            f"{network.path} finds {after} objects in a grey image, so it does not take YOLOX's "
            f"pixels of 0 to 255. For RGB from 0 to 1, pass a preset file of {json.dumps(fields)}"
        )


def _offer(evidence: Evidence, preset: Preset, with_task: bool) -> str:
    flags = f"--preset {preset.name}"
    if with_task or not evidence.shows_task(preset):
        flags += f" --task {preset.task}"
    if preset.task == "pose":
        flags += " --keypoints {}x{}".format(*preset.keypoints)
    if evidence.shows_class_count(preset):
        flags += f" (for {preset.num_classes} class{'es' * (preset.num_classes > 1)})"
    return flags


def _refusal(evidence: Evidence, metadata: Claims, claims: Claims, is_misfit: bool) -> ValueError:
    shapes = ", ".join(str(list(output.shape)) for output in evidence.outputs)
    names = f", with {evidence.name_count} class names" if evidence.name_count else ""
    model = f"{evidence.network.path}, whose outputs are {shapes}{names}"
    choices = [] if is_misfit else _choices(evidence, evidence.fitting, claims)
    problem = "cannot determine the preset of" if choices else "the flags do not fit"
    if choices := choices or _choices(evidence, evidence.fitting, metadata):
        if len(choices) == 1:
            _check_pixel_range(evidence, choices[0])
        offers = " or ".join(_offer(evidence, each, claims.task is not None) for each in choices)
        return ValueError(f"{problem} {model}. Pass {offers}; else a preset file")
    advice = "Describe it in a preset file, and pass that as --preset"
    if [output.shape[:-1] for output in evidence.outputs] == [(evidence.network.batch_size,)]:
        advice = "It looks like a model for the task 'classify', which foveal does not decode"
    elif claims.task == "segment" and [output.ndim for output in evidence.outputs] == [3]:
        advice = "The task 'segment' needs a second output, the prototypes of the masks"
    elif evidence.rows.ndim > 3:
        advice += ". The tasks 'segment', 'pose' and 'obb' need an export, and not raw heads"
    return ValueError(f"no built-in preset fits {model}. {advice}")


def recognise(evidence: Evidence, metadata: Claims, user: Claims, file: Preset | None) -> Preset:
    """`file` is a preset file's content, which takes the place of the built-in presets."""
    network = evidence.network
    # A graph keeps its metadata when its NMS, or all of its decoding, is cut off.
    has_cells = any(p.head == "yolov8" and evidence.shows_head(p) for p in evidence.fitting)
    if evidence.rows.ndim != 3 or (has_cells and metadata.family == "end_to_end"):
        metadata = dataclasses.replace(metadata, family=None)
    claims = metadata.completed_by(user, f"the metadata of {network.path} says")

    preset: Preset | None
    if file is not None:
        preset = claims.applied_to(file.replace(size=network.size))
    elif (preset := _settled(evidence, evidence.fitting, claims)) is None and evidence.name_count:
        # If another number of classes settles it, the names are at fault, and the caller says so.
        others = list(filter(evidence.shows_class_count, evidence.fitting_any))
        preset = _settled(evidence, others, claims)
    if (preset := preset or _as_claimed(evidence, metadata, claims)) is None:
        raise _refusal(evidence, metadata, claims, is_misfit=False)
    try:
        fv.yolo.postprocess(evidence.outputs, preset)
    except (TypeError, ValueError) as error:
        if file is None and _choices(evidence, evidence.fitting, metadata):
            raise _refusal(evidence, metadata, claims, is_misfit=True) from error
        raise ValueError(
            f"the preset {preset.name} does not fit {network.path}: {error}"
        ) from error
    if file is None:
        _check_pixel_range(evidence, preset)
    return preset
