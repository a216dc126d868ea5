"""A network with its preset and class names, configured by the options of `foveal detect`."""

import argparse
from pathlib import Path

import foveal as fv
from foveal._types import Array
from foveal.cli import _coco
from foveal.cli._claims import claims_of_metadata, claims_of_user
from foveal.cli._class_names import chosen_classes, names_in_metadata, read_names
from foveal.cli._evidence import Evidence
from foveal.cli._hub import locate_model
from foveal.cli._network import Network
from foveal.cli._recognition import recognise


class Detector:
    def __init__(self, options: argparse.Namespace) -> None:
        file = fv.yolo.Preset.load(options.preset) if isinstance(options.preset, Path) else None
        given = fv.yolo.preset(options.preset) if isinstance(options.preset, str) else file
        user = claims_of_user(options, given)
        names = read_names(options.names) if options.names else []
        size = options.size or (file.size if file else None)
        network = Network(locate_model(options.model), size)  # type: ignore[arg-type]
        metadata = claims_of_metadata(network)
        names = names or names_in_metadata(network.metadata("names"))
        evidence = Evidence(network, len(names) or None)
        preset = recognise(evidence, metadata, user, file)
        if names and len(names) != preset.num_classes:
            raise ValueError(f"there are {len(names)} class names for {preset.num_classes} classes")
        is_counted = bool(names) or evidence.shows_class_count(preset)
        self.names = names or (_coco.assumed_names(preset) if is_counted else [])

        limits = {
            "score_threshold": options.score,
            "iou_threshold": options.iou,
            "max_detections": options.max_detections,
        }
        self._network = network
        self._preset = preset.replace(**{k: v for k, v in limits.items() if v is not None})
        self._flags = {"multi_label": options.multi_label, "class_agnostic": options.class_agnostic}
        if options.classes:
            self._flags["classes"] = chosen_classes(options.classes, self.names, preset.num_classes)

        task = "" if preset.task == "detect" else f", task {preset.task}"
        if preset.task == "pose":
            task += " with {}x{} keypoints".format(*preset.keypoints)
        count = preset.num_classes
        classes = f"{count} class{'es' * (count > 1)}" if is_counted else "unnamed classes"
        assumed = ", assumed to be those of COCO" if self.names and not names else ""
        self.summary = (
            f"{network.path.name}: preset {(given or preset).name}{task}, "
            f"{network.size[1]} x {network.size[0]}, {classes}{assumed}"
        )

    def detect(self, pixels: Array) -> fv.yolo.Detections:
        network = self._network
        batch, letterbox = fv.yolo.preprocess(pixels, self._preset, dtype=network.dtype)
        letterboxes = letterbox * network.batch_size
        return fv.yolo.postprocess(network.run(batch), self._preset, letterboxes, **self._flags)[0]
