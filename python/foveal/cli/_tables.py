"""The tables that `foveal detect` prints."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from rich import box
from rich.table import Table

from foveal.cli._output import Result
from foveal.cli._text import printable


def table_of_objects(results: Sequence[Result]) -> Table:
    table = Table(box=box.SIMPLE_HEAD)
    table.add_column("class", overflow="fold")
    for heading in ("score", "x1", "y1", "x2", "y2"):
        table.add_column(heading, justify="right", no_wrap=True)
    for result in results:
        x, y, width, height = result["bbox"]
        corners = (f"{value:.0f}" for value in (x, y, x + width, y + height))
        table.add_row(printable(result["category_name"]), f"{result['score']:.2f}", *corners)
    return table


def table_of_photos(results_by_photo: Iterable[tuple[Path, Sequence[Result]]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD)
    table.add_column("photo", overflow="fold")
    table.add_column("objects", justify="right", no_wrap=True)
    table.add_column("classes", overflow="fold")
    for path, results in results_by_photo:
        counts = Counter(result["category_name"] for result in results).most_common()
        summary = ", ".join(f"{count} {name}" for name, count in counts)
        table.add_row(printable(path), str(len(results)), printable(summary))
    return table
