"""COCO's classes, and its format for results."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from foveal.yolo import Detections

_LISTED = """person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light,
fire hydrant, stop sign, parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, bear,
zebra, giraffe, backpack, umbrella, handbag, tie, suitcase, frisbee, skis, snowboard, sports ball,
kite, baseball bat, baseball glove, skateboard, surfboard, tennis racket, bottle, wine glass, cup,
fork, knife, spoon, bowl, banana, apple, sandwich, orange, broccoli, carrot, hot dog, pizza, donut,
cake, chair, couch, potted plant, bed, dining table, toilet, tv, laptop, mouse, remote, keyboard,
cell phone, microwave, oven, toaster, sink, refrigerator, book, clock, vase, scissors, teddy bear,
hair drier, toothbrush"""
NAMES = [name.strip() for name in _LISTED.split(",")]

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


def name_of(label: int, names: Sequence[str]) -> str:
    return names[label] if label < len(names) else f"class {label}"


def image_ids(paths: Sequence[Path]) -> list[int]:
    """The files' names if they are all different numbers, as in COCO itself, and else 1, 2, 3..."""
    numbers = [int(match[1]) for path in paths if (match := _NUMBERED.fullmatch(path.stem))]
    return numbers if len(set(numbers)) == len(paths) else list(range(1, len(paths) + 1))


def results_of(
    found: Detections, image_id: int, path: Path, names: Sequence[str]
) -> list[dict[str, Any]]:
    """COCO's four keys, and two more that its tools ignore."""
    ids = category_ids(names)
    rows = zip(found.boxes.tolist(), found.scores.tolist(), found.classes.tolist(), strict=True)
    return [
        {
            "image_id": image_id,
            "category_id": ids[label] if ids else label,
            "bbox": [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)],
            "score": round(score, 5),
            "file_name": str(path),
            "category_name": name_of(label, names),
        }
        for (x1, y1, x2, y2), score, label in rows
    ]
