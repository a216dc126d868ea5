"""The work of `foveal detect`."""

import argparse
import json
import os
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.progress import track
from rich.table import Table

from foveal._files import read_small, write_whole
from foveal.cli import _coco
from foveal.cli._hub import locate_model
from foveal.cli._network import Network
from foveal.cli._photos import Photo, draw, find_photos, read_photo
from foveal.cli._recognition import check_fit, recognise
from foveal.yolo import Preset

RESULTS_NAME = "detections.json"

Results = list[dict[str, Any]]


def _read_names(path: Path) -> list[str]:
    try:
        lines = read_small(path).decode("utf-8-sig").splitlines()
    except ValueError as error:
        raise ValueError(f"{path} must be class names in UTF-8: {error}") from error
    if names := [line.strip() for line in lines if line.strip()]:
        return names
    raise ValueError(f"{path} must have a class name on each line, and is empty")


def _load_detector(options: argparse.Namespace) -> tuple[Network, Preset, list[str]]:
    stored = Preset.load(options.preset) if isinstance(options.preset, Path) else None
    names = _read_names(options.names) if options.names else None
    size = options.size or (stored.size if stored else None)
    network = Network(locate_model(options.model), size)  # type: ignore[arg-type]
    names = names or network.class_names()
    if stored:
        preset = stored.replace(size=network.size)
        check_fit(network.run(np.zeros((1, 3, *network.size), network.dtype)), preset)
    else:
        preset = recognise(network, options.preset, len(names) if names else None)
    if names and len(names) != preset.num_classes:
        raise ValueError(f"there are {len(names)} class names for {preset.num_classes} classes")
    limits = {
        "score_threshold": options.score,
        "iou_threshold": options.iou,
        "max_detections": options.max_detections,
    }
    preset = preset.replace(**{key: value for key, value in limits.items() if value is not None})
    return network, preset, names or (_coco.NAMES if preset.num_classes == 80 else [])


def _table_of_objects(results: Results) -> Table:
    table = Table("class", box=box.SIMPLE_HEAD)
    for heading in ("score", "x1", "y1", "x2", "y2"):
        table.add_column(heading, justify="right")
    for result in results:
        x, y, width, height = result["bbox"]
        corners = (f"{value:.0f}" for value in (x, y, x + width, y + height))
        table.add_row(result["category_name"], f"{result['score']:.2f}", *corners)
    return table


def _table_of_photos(done: Sequence[tuple[Photo, Results]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD)
    table.add_column("photo", overflow="fold")
    table.add_column("objects", justify="right")
    table.add_column("classes", overflow="fold")
    for photo, results in done:
        counts = Counter(result["category_name"] for result in results).most_common()
        summary = ", ".join(f"{count} {name}" for name, count in counts)
        table.add_row(str(photo.path), str(len(results)), summary)
    return table


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


class DetectionRun:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self._results_path: Path = options.output / RESULTS_NAME
        self._done: list[tuple[Photo, Results]] = []
        self._failed = False
        if hasattr(sys.stdout, "reconfigure"):
            sys.stdout.reconfigure(errors="backslashreplace")  # A file's name may be any bytes.
        plain: dict[str, Any] = {"markup": False, "emoji": False, "highlight": False}
        self._out = Console(**plain)
        self._err = Console(stderr=True, soft_wrap=True, **plain)

    def run(self) -> int:
        options = self._options
        photos = find_photos(
            options.photos, options.output, lambda error: self._fail("list", error.filename, error)
        )
        if not photos:
            raise ValueError(f"there are no photos in {', '.join(map(str, options.photos))}")
        inputs = [options.model, options.preset, options.names, *(photo.path for photo in photos)]
        if os.path.realpath(self._results_path) in (os.path.realpath(i) for i in inputs if i):
            raise ValueError(f"{self._results_path} is an input. Choose another --output")
        network, preset, names = _load_detector(options)
        self._err.print(
            f"{network.path.name}: preset {preset.name}, {network.size[1]} x {network.size[0]}, "
            f"{preset.num_classes} classes"
        )
        options.output.mkdir(parents=True, exist_ok=True)

        is_single = len(options.photos) == 1 and not options.photos[0].is_dir()
        work = list(zip(photos, _coco.image_ids([photo.path for photo in photos]), strict=True))
        try:
            for photo, image_id in track(work, "Detecting", console=self._err, disable=is_single):
                self._detect(photo, image_id, network, preset, names)
        finally:  # An interrupted run keeps what it has found.
            if self._done:
                self._write_results()
        if self._done:
            self._report(is_single)
        return 1 if self._failed else 0

    def _detect(
        self, photo: Photo, image_id: int, network: Network, preset: Preset, names: list[str]
    ) -> None:
        try:
            image = read_photo(photo.path)
        except Exception as error:  # Pillow's decoders raise many kinds on a damaged file.
            self._fail("read", photo.path, error)
            return
        found = network.detect(
            np.asarray(image),
            preset,
            multi_label=self._options.multi_label,
            class_agnostic=self._options.class_agnostic,
        )
        self._done.append((photo, _coco.results_of(found, image_id, photo.path, names)))
        if self._options.pictures:
            draw(image, found, names)
            try:
                photo.drawn.parent.mkdir(parents=True, exist_ok=True)
                write_whole(photo.drawn, lambda file: image.save(file, "JPEG", quality=90))
            except (OSError, ValueError) as error:
                self._fail("write", photo.drawn, error)

    def _fail(self, action: str, path: object, error: Exception) -> None:
        self._failed = True
        reason = getattr(error, "strerror", None) or error
        self._err.print(f"foveal detect: cannot {action} {path}: {reason}")

    def _write_results(self) -> None:
        lines = ",\n".join(json.dumps(result) for _, results in self._done for result in results)
        write_whole(self._results_path, lambda file: file.write(f"[\n{lines}\n]\n".encode()))

    def _report(self, is_single: bool) -> None:
        total = sum(len(results) for _, results in self._done)
        if not is_single:
            self._out.print(_table_of_photos(self._done))
        elif total > 0:
            self._out.print(_table_of_objects(self._done[0][1]))
        self._out.print(
            f"Found {_counted(total, 'object')} in {_counted(len(self._done), 'photo')}. "
            f"Results are in {self._options.output}",
            soft_wrap=True,
        )
