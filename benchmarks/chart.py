"""Draws each workload's ratio."""

from pathlib import Path

from page import threads_in_words, times
from results import Results

# The background is left clear, so each colour must show on white and on black.
INK = "#7a838c"
BARS = ("#2f81f7", "#d9822b")
ROW_INCHES = 0.23


def draw_chart(results: Results, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    records = [record for record in results.records if not record.is_of_sweep]
    counts = sorted(results.peaks)
    style = {
        **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), INK),
        "font.size": 9,
        "svg.hashsalt": "foveal",  # The same results give the same file.
    }
    with matplotlib.rc_context(style):
        figure = Figure((9.5, 1.2 + ROW_INCHES * len(records)), layout="constrained")
        axes = figure.subplots()
        height = 0.76 / len(counts)
        labels: list[list[str]] = [[] for _ in records]
        for i, threads in enumerate(counts):
            ratios = {y: t.ratio for y, r in enumerate(records) if (t := r.timings.get(threads))}
            places = [y + (i - (len(counts) - 1) / 2) * height for y in ratios]
            lengths = [ratio - 1 for ratio in ratios.values()]
            colour, label = BARS[i % len(BARS)], threads_in_words(threads)
            axes.barh(places, lengths, height, left=1, color=colour, label=label)
            for y, ratio in ratios.items():
                labels[y].append(times(ratio))
        axes.set_xscale("log")
        ticks = [0.5, 1, 2, 5, 10, 20, 50, 100, 200]
        axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
        axes.set_xlabel("The fastest peer's time over foveal's")
        axes.set_yticks(range(len(records)), [record.name for record in records])
        axes.set_ylim(len(records) - 0.4, -0.6)
        figures = axes.secondary_yaxis("right")
        figures.set_ticks(range(len(records)), [" / ".join(label) for label in labels])
        axes.grid(axis="x", color=INK, alpha=0.3, linewidth=0.6)
        axes.set_axisbelow(True)
        axes.tick_params(labeltop=True)
        for each in (axes, figures):
            each.tick_params(which="both", length=0)
            each.spines[:].set_visible(False)
        figure.legend(loc="outside upper center", ncols=len(counts), frameon=False)
        figure.savefig(path, transparent=True, metadata={"Date": None, "Creator": None})
