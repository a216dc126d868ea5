"""The main loop of `foveal detect`."""

import argparse
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

from foveal.cli import _coco
from foveal.cli._detector import Detector
from foveal.cli._drawing import Painter
from foveal.cli._folders import Photo, find_photos
from foveal.cli._output import RESULTS_NAME, Result, write_picture, write_results
from foveal.cli._photos import read_photo
from foveal.cli._signals import exit_on_sigterm
from foveal.cli._tables import table_of_objects, table_of_photos
from foveal.cli._text import printable


def _pluralize(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


class DetectionRun:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        self._results_path: Path = options.output / RESULTS_NAME
        # Each photo's results as JSON, which takes a fraction of the memory of the dictionaries.
        self._results: dict[Path, str] = {}
        self._object_count = 0
        self._kept_pictures: list[Path] = []
        self._failed = False
        plain: dict[str, Any] = {"markup": False, "emoji": False, "highlight": False}
        self._out = Console(**plain)
        self._err = Console(stderr=True, soft_wrap=True, **plain)

    def run(self) -> int:
        options = self._options
        photos = self._find_photos()
        detector = Detector(options)
        painter = Painter(detector.names) if options.pictures else None
        self._log(detector.summary)
        options.output.mkdir(parents=True, exist_ok=True)

        is_single = len(options.photos) == 1 and not options.photos[0].is_dir()
        work = list(zip(photos, _coco.image_ids([photo.path for photo in photos]), strict=True))
        try:
            with exit_on_sigterm():
                for photo, image_id in track(
                    work, "Detecting", console=self._err, disable=is_single
                ):
                    self._detect(photo, image_id, detector, painter)
        finally:  # An interrupted run keeps what it has found.
            is_written = bool(self._results) and self._write_results()
            self._report_on_pictures(painter)
        if self._results:
            self._report(is_single, is_written)
        return 1 if self._failed else 0

    def _find_photos(self) -> list[Photo]:
        options = self._options
        photos = find_photos(
            options.photos, options.output, lambda error: self._fail("list", error.filename, error)
        )
        if not photos:
            raise ValueError(f"there are no photos in {', '.join(map(str, options.photos))}")
        inputs = [options.model, options.preset, options.names, *(photo.path for photo in photos)]
        if os.path.realpath(self._results_path) in (os.path.realpath(i) for i in inputs if i):
            raise ValueError(f"{self._results_path} is an input. Choose another --output")
        return photos

    def _detect(
        self, photo: Photo, image_id: int, detector: Detector, painter: Painter | None
    ) -> None:
        try:
            image = read_photo(photo.path)
        except Exception as error:  # Pillow's decoders raise many kinds on a damaged file.
            self._fail("read", photo.path, error)
            return
        found = detector.detect(np.asarray(image))
        results = _coco.results_of(found, image_id, photo.path, detector.names)
        self._results[photo.path] = json.dumps(results)
        self._object_count += len(results)
        if painter is not None:
            try:
                if kept := write_picture(photo.drawn, painter.picture(image, found)):
                    self._kept_pictures.append(kept)
            except (OSError, ValueError) as error:
                self._fail("write", photo.drawn, error)

    def _results_by_photo(self) -> Iterator[tuple[Path, list[Result]]]:
        return ((path, json.loads(text)) for path, text in self._results.items())

    def _write_results(self) -> bool:
        results = (result for _, each in self._results_by_photo() for result in each)
        try:
            if kept := write_results(self._results_path, results):
                self._log(f"The earlier {RESULTS_NAME} is kept as {kept}")
        except OSError as error:
            self._fail("write", self._results_path, error)
            return False
        return True

    def _report_on_pictures(self, painter: Painter | None) -> None:
        if kept := self._kept_pictures:
            others = f", and {len(kept) - 1} more likewise" if len(kept) > 1 else ""
            self._log(f"An earlier picture is kept as {kept[0]}{others}")
        if painter is not None and painter.undrawable:
            self._log(
                f"No installed font can write {painter.undrawable[0]}, so pictures give such a "
                "class by its number. For Chinese, Japanese and Korean, install Noto Sans CJK"
            )

    def _log(self, message: str) -> None:
        self._err.print(printable(message))

    def _fail(self, action: str, path: object, error: Exception) -> None:
        self._failed = True
        reason = getattr(error, "strerror", None) or error
        self._log(f"foveal detect: cannot {action} {path}: {reason}")

    def _report(self, is_single: bool, is_written: bool) -> None:
        total = self._object_count
        if not is_single:
            self._out.print(table_of_photos(self._results_by_photo()))
        elif total > 0:
            self._out.print(table_of_objects(next(self._results_by_photo())[1]))
        objects, photos = _pluralize(total, "object"), _pluralize(len(self._results), "photo")
        where = f" Results are in {self._options.output}" if is_written else ""
        self._out.print(printable(f"Found {objects} in {photos}.{where}"), soft_wrap=True)
