"""Writes results into the generated parts of docs/benchmarks.md and the README."""

import textwrap
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from results import MAX_ALLOCATION_COST, NOISE, Record, Results, Timing
from workload import MODEL, SWEEP

START = "<!-- `{}` writes from here -->"
END = "<!-- to here -->"


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= 0.9995 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e9:.3g} ns" if seconds else ""


def times(ratio: float) -> str:
    return f"{ratio:.{0 if ratio >= 100 else 1 if ratio >= 10 else 2}f}x"


def threads_in_words(threads: int) -> str:
    return "1 thread" if threads == 1 else f"{threads} threads"


def paragraph(text: str) -> str:
    return textwrap.fill(text, 100, break_on_hyphens=False)


def table(header: list[str], alignment: str, rows: Iterable[list[str]]) -> str:
    """`alignment` has an l or an r for each column."""
    rule = "|" + "".join("---|" if side == "l" else "--:|" for side in alignment)
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    return "\n".join([lines[0], rule, *lines[1:]])


def hardware(results: Results) -> str:
    machine = results.machine
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    peaks = (
        f"On {threads_in_words(threads)} it reads {peak.read / 1e9:.0f} GB/s, writes "
        f"{peak.write / 1e9:.0f} GB/s and does {peak.flops / 1e9:.0f} GFLOP/s."
        for threads, peak in sorted(results.peaks.items())
    )
    return paragraph(
        f"{machine['processor']}, with {machine['cores']} cores and {machine['simd']}. "
        f"{' '.join(peaks)} Built with {machine['build']}; {versions}."
    )


def timing_cells(record: Record, threads: int) -> list[str]:
    timing = record.timings.get(threads)
    if timing is None:
        return ["failed" if threads in record.timings else "", "", "", ""]
    ratio = times(timing.ratio) + (f", {timing.share_of_peak:.0%}" if timing.share_of_peak else "")
    return [duration(timing.foveal), duration(timing.floor), timing.fastest_peer, ratio]


def workload_table(records: list[Record], counts: list[int]) -> str:
    header = ["Workload"]
    for threads in counts:
        header += [threads_in_words(threads), "Floor", "Fastest peer", "Ratio"]
    rows = (
        [
            record.name.removeprefix(MODEL),
            *(cell for threads in counts for cell in timing_cells(record, threads)),
        ]
        for record in records
    )
    return table(header, "l" + "rrlr" * len(counts), rows)


def headline_table(results: Results) -> str:
    """Whole models, by their gain on the most threads."""
    threads = max(results.peaks)
    timed = {r.name.removeprefix(MODEL): t for r in results.of(MODEL) if (t := r.timings[threads])}
    rows = (
        [
            name,
            t.fastest_peer,
            duration(t.peers[t.fastest_peer]),
            duration(t.foveal),
            times(t.ratio),
        ]
        for name, t in sorted(timed.items(), key=lambda item: -item[1].ratio)
    )
    header = [f"On {threads_in_words(threads)}", "In", "Without foveal", "With foveal", "Gain"]
    return table(header, "llrrr", rows)


def operator_and_case(record: Record) -> tuple[str, str]:
    operator, _, case = record.name.removeprefix(record.section).partition(", ")
    return operator, case


def extreme(
    records: list[Record], counts: list[int], figure: Callable[[Timing], float], pick: Any = min
) -> str:
    """The minimum or maximum measured figure, and its case."""
    timings = ((r, r.timings.get(threads)) for r in records for threads in counts)
    found = [(figure(t), operator_and_case(r)[1]) for r, t in timings if t and figure(t)]
    if not found:
        return ""
    value, case = pick(found)
    return f"{times(value)}, {case}"


def sweep_table(records: list[Record], counts: list[int]) -> str:
    def row(operator: str) -> list[str]:
        cases = [record for record in records if operator_and_case(record)[0] == operator]
        return [
            operator,
            str(len(cases)),
            *(extreme(cases, [threads], lambda t: t.ratio) for threads in counts),
            extreme(cases, counts, lambda t: t.on_one_thread / t.foveal),
            extreme(cases, counts, lambda t: t.with_out and t.foveal / t.with_out, max),
        ]

    operators = sorted({operator_and_case(record)[0] for record in records})
    ratios = [f"Lowest ratio, {threads_in_words(threads)}" for threads in counts]
    header = ["Operator", "Cases", *ratios, "Lowest gain from threads", "Highest allocation cost"]
    return table(header, "lr" + "l" * (len(counts) + 2), map(row, operators))


def cliff_list(records: list[Record]) -> str:
    found = [
        f"- {record.name.removeprefix(SWEEP)}, on {threads_in_words(threads)}: {', '.join(cliffs)}"
        for record in records
        for threads, timing in sorted(record.timings.items())
        if (cliffs := timing.cliffs() if timing else ["failed"])
    ]
    rule = paragraph(
        f"A cliff is a case in which foveal is slower than a peer, or takes over {NOISE}x its time "
        f"on one thread, or over {MAX_ALLOCATION_COST}x its time with `out=`. The {len(records)} "
        f"cases have {'these:' if found else 'none.'}"
    )
    return "\n".join([rule, "", *found]).strip()


def results_text(results: Results) -> str:
    counts = sorted(results.peaks)
    parts = [hardware(results)]
    if models := results.of(MODEL):
        parts += ["### Whole models", workload_table(models, counts)]
    if workloads := results.of(""):
        chart = "![Each workload's ratio](benchmarks.svg)"
        parts += ["### Operators", chart, workload_table(workloads, counts)]
    if sweep := results.of(SWEEP):
        parts += ["### The sweep", sweep_table(sweep, counts), cliff_list(sweep)]
    return "\n\n".join(parts)


def write_into(path: Path, text: str, command: str = "make bench") -> None:
    marker = START.format(command)
    before, start, rest = path.read_text().partition(marker)
    _, end, after = rest.partition(END)
    if not (start and end):
        raise ValueError(f"{path} must have the lines {marker} and {END}")
    path.write_text(f"{before}{marker}\n\n{text}\n\n{END}{after}")
