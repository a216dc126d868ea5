"""Measurements, and the JSON file that keeps them."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from machine import Peaks
from workload import MODEL, SWEEP

FORMAT = 2

#: A call that allocates its result counts as a cliff above this multiple of its time with `out=`.
MAX_ALLOCATION_COST = 1.3
#: Medians of the very same call differ by up to this factor.
NOISE = 1.1


@dataclass
class Timing:
    """One row at one thread count. Times are seconds per call, and 0 if not measured."""

    foveal: float
    floor: float = 0
    peers: dict[str, float] = field(default_factory=dict)
    with_out: float = 0
    on_one_thread: float = 0
    share_of_peak: float = 0

    @property
    def fastest_peer(self) -> str:
        return min(self.peers, key=lambda name: self.peers[name])

    @property
    def ratio(self) -> float:
        return self.peers[self.fastest_peer] / self.foveal

    def cliffs(self) -> list[str]:
        found = []
        if self.peers and self.ratio < 1:
            found.append(f"{self.ratio:.2f}x {self.fastest_peer}")
        if self.on_one_thread and self.foveal > NOISE * self.on_one_thread:
            found.append(f"{self.foveal / self.on_one_thread:.2f}x the time on one thread")
        if self.with_out and self.foveal > MAX_ALLOCATION_COST * self.with_out:
            found.append(f"{self.foveal / self.with_out:.2f}x the time with `out=`")
        return found


@dataclass
class Record:
    name: str
    #: By thread count. None: the row failed.
    timings: dict[int, Timing | None] = field(default_factory=dict)

    @property
    def section(self) -> str:
        """MODEL, SWEEP, or empty for an operator's workload."""
        return next((prefix for prefix in (MODEL, SWEEP) if self.name.startswith(prefix)), "")


@dataclass
class Results:
    machine: dict[str, Any]
    peaks: dict[int, Peaks] = field(default_factory=dict)
    records: list[Record] = field(default_factory=list)

    def of(self, section: str) -> list[Record]:
        return [record for record in self.records if record.section == section]

    def update(self, newer: "Results", names: list[str]) -> None:
        """Merges in `newer`'s timings, and puts the rows with these names first, in that order."""
        by_name = {record.name: record for record in self.records}
        for record in newer.records:
            record.timings = by_name.get(record.name, record).timings | record.timings
            by_name[record.name] = record
        self.peaks = newer.peaks | self.peaks
        named = [by_name.pop(name) for name in names if name in by_name]
        self.records = [*named, *by_name.values()]

    def save(self, path: Path) -> None:
        """Writes one line per row, with times rounded to four significant digits."""
        fields = json.loads(
            json.dumps(asdict(self)), parse_float=lambda s: float(f"{float(s):.4g}")
        )
        records = ",\n".join(map(json.dumps, fields.pop("records")))
        head = json.dumps({"format": FORMAT, **fields}).removesuffix("}")
        path.write_text(f'{head}, "records": [\n{records}\n]}}\n')

    @staticmethod
    def load(path: Path) -> "Results":
        fields = json.loads(path.read_text())
        if fields.get("format") != FORMAT:
            raise ValueError(f"{path}: format must be {FORMAT}, got {fields.get('format')}")
        for record in fields["records"]:
            record["timings"] = {
                int(threads): timing and Timing(**timing)
                for threads, timing in record["timings"].items()
            }
        return Results(
            fields["machine"],
            {int(threads): Peaks(**peaks) for threads, peaks in fields["peaks"].items()},
            [Record(**record) for record in fields["records"]],
        )
