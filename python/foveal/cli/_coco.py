"""COCO's classes, and its format for results."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import foveal as fv
from foveal._types import Array
from foveal.yolo import Detections, Preset

_LISTED = """person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light,
fire hydrant, stop sign, parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, bear,
zebra, giraffe, backpack, umbrella, handbag, tie, suitcase, frisbee, skis, snowboard, sports ball,
kite, baseball bat, baseball glove, skateboard, surfboard, tennis racket, bottle, wine glass, cup,
fork, knife, spoon, bowl, banana, apple, sandwich, orange, broccoli, carrot, hot dog, pizza, donut,
cake, chair, couch, potted plant, bed, dining table, toilet, tv, laptop, mouse, remote, keyboard,
cell phone, microwave, oven, toaster, sink, refrigerator, book, clock, vase, scissors, teddy bear,
hair drier, toothbrush"""
NAMES = [name.strip() for name in _LISTED.split(",")]

#: The nose, then the left and right eye, ear, shoulder, elbow, wrist, hip, knee and ankle.
KEYPOINTS = 17

# COCO numbers its 80 classes from 1 to 90, with gaps.
_CATEGORY_IDS = [n for n in range(1, 91) if n not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]

# Darknet's spellings, which are Pascal VOC's, and common corrections.
_SYNONYMS = {
    "aeroplane": "airplane",
    "doughnut": "donut",
    "hairdryer": "hairdrier",
    "mobilephone": "cellphone",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "tvmonitor": "tv",
}

# COCO's files of 2017 are named by their number, and those of 2014 as COCO_val2014_000000000042.
_NUMBERED = re.compile(r"(?:COCO_[a-z]+20\d\d_)?(\d+)")


def _canonical(name: str) -> str:
    letters = "".join(filter(str.isalpha, name.casefold()))
    return _SYNONYMS.get(letters, letters)


def category_ids(names: Sequence[str]) -> list[int]:
    """COCO's ids if these are its 80 classes, in any order and spelling. Otherwise empty."""
    ids = dict(zip(map(_canonical, NAMES), _CATEGORY_IDS, strict=True))
    if len(names) != len(ids) or set(map(_canonical, names)) != ids.keys():
        return []
    return [ids[_canonical(name)] for name in names]


def assumed_names(preset: Preset) -> list[str]:
    """COCO's, for a model of 80 classes, or of one with COCO's keypoints. Otherwise empty."""
    if preset.task == "pose":
        return NAMES[:1] if (preset.num_classes, preset.keypoints[0]) == (1, KEYPOINTS) else []
    return NAMES if preset.num_classes == len(NAMES) else []


def name_of(label: int, names: Sequence[str]) -> str:
    return names[label] if label < len(names) else f"class {label}"


def image_ids(paths: Sequence[Path]) -> list[int]:
    """The files' names if they are all different numbers, as in COCO itself, and else 1, 2, 3..."""
    numbers = [int(match[1]) for path in paths if (match := _NUMBERED.fullmatch(path.stem))]
    return numbers if len(set(numbers)) == len(paths) else list(range(1, len(paths) + 1))


def _rounded(values: Array, digits: int | Sequence[int]) -> Array:
    """In float64, so that JSON has no more digits than these."""
    scale = 10.0 ** np.array(digits)
    return np.rint(values * scale) / scale


def _keypoint_triples(keypoints: Array) -> Array:
    """[K, 3P]. JSON has no NaN, and (0, 0, 0) is COCO's keypoint that is absent."""
    count, points, fields = keypoints.shape
    triples = np.ones((count, points, 3))
    triples[..., :fields] = keypoints
    triples[~np.isfinite(triples).all(axis=2)] = 0
    return _rounded(triples, (2, 2, 3)).reshape(count, 3 * points)


def _keys_of_task(found: Detections) -> dict[str, list[Any]]:
    """Each key's values, one for each object."""
    if found.masks is not None:
        return {"segmentation": found.masks.rle()}
    if found.keypoints is not None:
        return {"keypoints": _keypoint_triples(found.keypoints).tolist()}
    if found.rotated_boxes is not None:
        polygons = fv.rotated.corners(found.rotated_boxes.astype(np.float64)).reshape(-1, 1, 8)
        return {
            "rotated_box": _rounded(found.rotated_boxes, (2, 2, 2, 2, 5)).tolist(),
            "segmentation": _rounded(polygons, 2).tolist(),
        }
    return {}


def results_of(
    found: Detections, image_id: int, path: Path, names: Sequence[str]
) -> list[dict[str, Any]]:
    """COCO's four keys, two more that its tools ignore, and those of the model's task."""
    is_person_pose = found.keypoints is not None and list(map(_canonical, names)) == ["person"]
    ids = _CATEGORY_IDS[:1] if is_person_pose else category_ids(names)
    keys_of_task = _keys_of_task(found)
    rows = zip(found.boxes.tolist(), found.scores.tolist(), found.classes.tolist(), strict=True)
    return [
        {
            "image_id": image_id,
            "category_id": ids[label] if ids else label,
            "bbox": [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)],
            "score": round(score, 5),
            "file_name": str(path),
            "category_name": name_of(label, names),
            **{key: values[i] for key, values in keys_of_task.items()},
        }
        for i, ((x1, y1, x2, y2), score, label) in enumerate(rows)
    ]
