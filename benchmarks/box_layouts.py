"""Box distributions that are hard for a spatial index, as [count, 4] corners in float64."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def _around(centres: Floats, sides: Floats) -> Floats:
    return np.hstack([centres - sides / 2, centres + sides / 2])


def _log_uniform(rng: Generator, low: float, high: float, shape: tuple[int, int]) -> Floats:
    return np.exp(rng.uniform(np.log(low), np.log(high), shape))


def scattered(rng: Generator, count: int) -> Floats:
    return _around(rng.uniform(0, 30 * count**0.5, (count, 2)), rng.uniform(8, 32, (count, 2)))


def padded(rng: Generator, count: int) -> Floats:
    """A tenth are padding, far away."""
    boxes = scattered(rng, count)
    boxes[rng.random(count) < 0.1] = -1e9
    return boxes


def with_outliers(rng: Generator, count: int) -> Floats:
    boxes = scattered(rng, count)
    strays = count // 10
    centres = rng.choice([-1, 1], (strays, 2)) * _log_uniform(rng, 1e4, 1e12, (strays, 2))
    boxes[:strays] = _around(centres, np.abs(centres) / 1000)
    return boxes


def distant_clusters(rng: Generator, count: int) -> Floats:
    origins = rng.uniform(-1e6, 1e6, (7, 2))[rng.integers(7, size=count)]
    return scattered(rng, count) / 8 + np.tile(origins, 2)


def nested_scales(rng: Generator, count: int) -> Floats:
    """Scenes of every size around the origin."""
    return scattered(rng, count) * _log_uniform(rng, 1e-12, 1e12, (count, 1))


def table_rules(rng: Generator, count: int) -> Floats:
    """A table's ruling lines: each horizontal line crosses all the vertical ones."""
    lines = 4.0 * np.arange(count) // 2
    boxes = np.stack([np.zeros(count), lines, np.full(count, 2.0 * count), lines + 1], 1)
    boxes[1::2] = boxes[1::2, [1, 0, 3, 2]]
    return boxes


def rules_and_specks(rng: Generator, count: int) -> Floats:
    boxes = table_rules(rng, count)
    boxes[::3] = _around(rng.uniform(0, 2 * count, (count, 2)), np.ones((count, 2)))[::3]
    return boxes


def bars_and_rules(rng: Generator, count: int) -> Floats:
    """A bar chart whose grid lines, in their order, each cut the next highest bar."""
    half = count // 2
    x, y = 2.0 * np.arange(half), 2.0 * np.arange(count - half, 0, -1)
    bars = np.stack([x, np.zeros(half), x + 1, rng.uniform(0, count / 2, half)], 1)
    rules = np.stack([0 * y, y / 2 + count / 4, 0 * y + count, y / 2 + count / 4 + 0.5], 1)
    return np.vstack([rules, bars])


def sticks(rng: Generator, count: int) -> Floats:
    sides = np.where(rng.random((count, 1)) < 0.5, [1e4, 0.05], [0.05, 1e4])
    return _around(rng.uniform(0, 1e5, (count, 2)), sides * rng.uniform(0.5, 2, (count, 2)))


def any_shape(rng: Generator, count: int) -> Floats:
    return _around(rng.uniform(0, 1e4, (count, 2)), _log_uniform(rng, 0.01, 1e4, (count, 2)))


def equal_areas(rng: Generator, count: int) -> Floats:
    """Crowded boxes of every aspect ratio up to 10^8."""
    widths = _log_uniform(rng, 1e-4, 1e4, (count, 1))
    return _around(rng.uniform(0, 1000, (count, 2)), np.hstack([widths, 1 / widths]))


def any_size(rng: Generator, count: int) -> Floats:
    sides = _log_uniform(rng, 0.01, 1e4, (count, 1)) * rng.uniform(0.5, 2, (count, 2))
    return _around(rng.uniform(0, 1e4, (count, 2)), sides)


def a_few_giants(rng: Generator, count: int) -> Floats:
    boxes = scattered(rng, count)
    boxes[::100, 2:] += rng.uniform(0, 30 * count**0.5, boxes[::100, 2:].shape)
    return boxes


def concentric(rng: Generator, count: int) -> Floats:
    return _around(np.zeros((count, 2)), _log_uniform(rng, 1e-6, 1e6, (count, 2)))


def one_pile(rng: Generator, count: int) -> Floats:
    """All overlap, so that a high threshold keeps most."""
    return rng.normal([0, 0, 1000, 1000], 10, (count, 4))


def one_line(rng: Generator, count: int) -> Floats:
    x = rng.uniform(0, 20 * count, count)
    return np.stack([x, 0 * x, x + rng.uniform(5, 50, count), 0 * x + 10], 1)


def repeated(rng: Generator, count: int) -> Floats:
    return np.round(scattered(rng, count // 40 + 1))[rng.integers(count // 40 + 1, size=count)]


LAYOUTS = [
    scattered, padded, with_outliers, distant_clusters, nested_scales, table_rules,
    rules_and_specks, bars_and_rules, sticks, any_shape, equal_areas, any_size, a_few_giants,
    concentric, one_pile, one_line, repeated,
]  # fmt: skip
