from pathlib import Path

import pytest

import page
from machine import Peaks
from results import Record, Results, Timing

DOCS = Path(__file__).parents[2] / "docs"
PEAKS = Peaks(3e10, 2e10, 1e11)


def results_of(*records):
    return Results(Results.load(DOCS / "benchmarks.json").machine, {1: PEAKS}, list(records))


def test_the_page_shows_the_stored_results():
    results = Results.load(DOCS / "benchmarks.json")
    assert page.results_text(results) in (DOCS / "benchmarks.md").read_text()
    assert page.headline_table(results) in (DOCS.parent / "README.md").read_text()


def test_the_headline_has_every_whole_model_and_no_operator():
    results = results_of(
        Record("model: weak", {1: Timing(2, peers={"torch": 1.8})}),
        Record("nms, many", {1: Timing(0.002, peers={"torch": 0.1})}),
        Record("model: strong", {1: Timing(0.25, peers={"slow": 9, "quick": 1})}),
    )
    assert page.headline_table(results).splitlines()[2:] == [
        "| strong | quick | 1 s | 250 ms | 4.00x |",
        "| weak | torch | 1.8 s | 2 s | 0.90x |",
    ]


def test_weak_and_failed_rows_are_shown():
    results = results_of(
        Record("weak", {1: Timing(0.002, peers={"slow": 0.1, "quick": 0.009})}),
        Record("strong", {1: Timing(0.002, peers={"quick": 0.016}, share_of_peak=0.4)}),
        Record("broken", {1: None}),
        Record("sweep: nms, odd", {1: Timing(0.002, peers={"quick": 0.001}, with_out=0.001)}),
    )
    text = page.results_text(results)
    assert "| weak | 2 ms |  | quick | 4.50x |" in text
    assert "| strong | 2 ms |  | quick | 8.00x, 40% |" in text
    assert "| broken | failed |" in text
    assert "- nms, odd, on 1 thread: 0.50x quick, 2.00x the time with `out=`" in text


def test_a_partial_run_replaces_only_its_own_timings(tmp_path):
    stored = results_of(*(Record(name, {1: Timing(time)}) for time, name in enumerate("abc", 1)))
    stored.update(results_of(Record("a", {1: Timing(4)}), Record("b", {2: Timing(5)})), ["b", "a"])
    stored.save(tmp_path / "results.json")
    assert [(r.name, r.timings) for r in Results.load(tmp_path / "results.json").records] == [
        ("b", {1: Timing(2), 2: Timing(5)}),
        ("a", {1: Timing(4)}),
        ("c", {1: Timing(3)}),
    ]


def test_results_of_another_format_are_refused(tmp_path):
    (tmp_path / "results.json").write_text('{"format": 1}')
    with pytest.raises(ValueError, match="format must be 2, got 1"):
        Results.load(tmp_path / "results.json")
