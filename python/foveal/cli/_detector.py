"""A network with its preset and class names, configured by the options of `foveal detect`."""

import argparse
from pathlib import Path

import foveal as fv
from foveal._types import Array
from foveal.cli import _coco
from foveal.cli._class_names import names_in_metadata, read_names
from foveal.cli._hub import locate_model
from foveal.cli._network import Network
from foveal.cli._recognition import recognise


class Detector:
    def __init__(self, options: argparse.Namespace) -> None:
        stored = fv.yolo.Preset.load(options.preset) if isinstance(options.preset, Path) else None
        names = read_names(options.names) if options.names else []
        size = options.size or (stored.size if stored else None)
        network = Network(locate_model(options.model), size)  # type: ignore[arg-type]
        names = names or names_in_metadata(network.metadata("names"))
        preset, shown_classes = recognise(network, stored or options.preset, len(names) or None)
        if names and len(names) != preset.num_classes:
            raise ValueError(f"there are {len(names)} class names for {preset.num_classes} classes")
        limits = {
            "score_threshold": options.score,
            "iou_threshold": options.iou,
            "max_detections": options.max_detections,
        }
        self._network = network
        self._preset = preset.replace(**{k: v for k, v in limits.items() if v is not None})
        self._flags = {"multi_label": options.multi_label, "class_agnostic": options.class_agnostic}

        is_coco_assumed = not names and shown_classes == len(_coco.NAMES)
        self.names = _coco.NAMES if is_coco_assumed else names
        classes = f"{preset.num_classes} classes" if names or shown_classes else "unnamed classes"
        self.summary = (
            f"{network.path.name}: preset {preset.name}, {network.size[1]} x {network.size[0]}, "
            f"{classes}{', assumed to be those of COCO' if is_coco_assumed else ''}"
        )

    def detect(self, pixels: Array) -> fv.yolo.Detections:
        network = self._network
        batch, letterbox = fv.yolo.preprocess(pixels, self._preset, dtype=network.dtype)
        letterboxes = letterbox * network.batch_size
        return fv.yolo.postprocess(network.run(batch), self._preset, letterboxes, **self._flags)[0]
