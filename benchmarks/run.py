"""Times foveal beside its peers. A run of every row rewrites the published tables and the chart."""

import argparse
import sys
from pathlib import Path

import page
import workloads
from chart import draw_chart
from contenders import fresh_process
from machine import describe_machine
from measure import measure
from results import Record, Results
from workload import SWEEP, Row

DOCS = Path(__file__).resolve().parents[1] / "docs"
RESULTS, PAGE, CHART = (DOCS / f"benchmarks.{kind}" for kind in ("json", "md", "svg"))
README = DOCS.parent / "README.md"


def is_chosen(row: Row, parts: list[str]) -> bool:
    """A filter matches rows of the sweep only if it starts with "sweep"."""
    is_of_sweep = row.name.startswith(SWEEP)
    words = [(part.removeprefix("sweep").lstrip(": "), part.startswith("sweep")) for part in parts]
    return not parts or any(word in row.name and sweeps == is_of_sweep for word, sweeps in words)


def run(rows: list[Row], thread_counts: list[int], rounds: int | None, alone: bool) -> Results:
    records = [Record(row.name) for row in rows]
    results = Results(describe_machine(), records=records)
    for threads in thread_counts:
        print(f"\nOn {page.threads_in_words(threads)}:", flush=True)
        with fresh_process(threads) as process:
            job = process.submit(measure, [row.name for row in rows], rounds, alone)
            results.peaks[threads], timings = job.result()
        for record in records:
            record.timings[threads] = timings[record.name]
    return results


def publish(results: Results) -> None:
    results.save(RESULTS)
    stored = Results.load(RESULTS)  # Rounded, so that a redraw changes nothing.
    draw_chart(stored, CHART)
    page.write_into(PAGE, page.results_text(stored))
    page.write_into(README, page.headline_table(stored))
    print(f"\nWrote {PAGE}, {CHART.name}, {RESULTS.name} and {README.name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("only", nargs="*", help="substrings of row names, such as nms, model, sweep or sweep:nms")
    add("--threads", type=int, help="default: 1, then all cores")
    add("--rounds", type=int, help="default: from 3 to 15, depending on how long a round takes")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--alone", action="store_true", help="leave the peers out, for tuning")
    mode("--save", action="store_true", help="merge a partial run into the stored results")
    mode("--redraw", action="store_true", help="time nothing, and draw the stored results")
    options = parser.parse_args()
    if options.redraw:
        return publish(Results.load(RESULTS))

    rows = [row for row in workloads.rows() if is_chosen(row, options.only)]
    if not rows:
        parser.error(f"no row is named like {options.only}")
    machine = describe_machine()
    stored = Results.load(RESULTS) if options.save and RESULTS.exists() else Results(machine)
    if stored.machine != machine:
        parser.error(f"--save: the stored results are from {stored.machine}, not from {machine}")

    counts = [options.threads] if options.threads else sorted({1, machine["cores"]})
    results = run(rows, counts, options.rounds, options.alone)
    if options.save or not (options.only or options.threads or options.alone):
        stored.update(results, [row.name for row in workloads.rows()])
        publish(stored)
    if failed := [record.name for record in results.records if None in record.timings.values()]:
        sys.exit(f"These rows failed: {failed}")


if __name__ == "__main__":
    main()
