"""Draws the operators' ratios: a line for each operator, and a dot for each of its workloads."""

from pathlib import Path

from page import operator_and_case, threads_in_words, times
from results import Record, Results

# The background is left clear, so each colour must show on white and on black.
INK = "#7a838c"
DOTS = ("#2f81f7", "#d9822b")
LINE_INCHES = 0.17


def label_of(record: Record) -> str:
    """A row that names what it is compared with gets a line of its own."""
    operator, case = operator_and_case(record)
    _, against, what = case.partition("against ")
    return f"{operator}, {against}{what}" if against else operator


def span(ratios: list[float]) -> str:
    return " to ".join(dict.fromkeys(map(times, (min(ratios), max(ratios)))))


def draw_chart(results: Results, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    dots = [
        (label_of(record), threads, timing.ratio)
        for record in results.of("")
        for threads, timing in record.timings.items()
        if timing
    ]
    lines: dict[str, list[float]] = {}
    for label, _, ratio in dots:
        lines.setdefault(label, []).append(ratio)
    labels = sorted(lines, key=str.lower)
    style = {
        **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), INK),
        "font.size": 8.5,
        "svg.hashsalt": "foveal",  # The same results give the same file.
    }
    with matplotlib.rc_context(style):
        figure = Figure((9.5, 1.1 + LINE_INCHES * len(labels)), layout="constrained")
        axes = figure.subplots()
        for i, threads in enumerate(sorted(results.peaks)):
            places = [(ratio, labels.index(label)) for label, n, ratio in dots if n == threads]
            colour, legend = DOTS[i % len(DOTS)], threads_in_words(threads)
            axes.scatter(*zip(*places, strict=True), s=22, color=colour, alpha=0.75, label=legend)
        axes.axvline(1, color=INK, linewidth=1)
        axes.set_xscale("log")
        ticks = [0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500]
        axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
        axes.set_xlabel("The fastest peer's time over foveal's")
        axes.set_yticks(range(len(labels)), labels)
        axes.set_ylim(len(labels) - 0.4, -0.6)
        figures = axes.secondary_yaxis("right")
        figures.set_ticks(range(len(labels)), [span(lines[label]) for label in labels])
        axes.grid(color=INK, alpha=0.25, linewidth=0.6)
        axes.set_axisbelow(True)
        axes.tick_params(labeltop=True)
        for each in (axes, figures):
            each.tick_params(which="both", length=0)
            each.spines[:].set_visible(False)
        figure.legend(loc="outside upper center", ncols=len(results.peaks), frameon=False)
        figure.savefig(path, transparent=True, metadata={"Date": None, "Creator": None})
