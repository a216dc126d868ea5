"""Distributions that are hard for an index of rotated boxes: [count, 5], or [count, 7] in 3D."""

import numpy as np
from numpy.random import Generator

import box_layouts
from box_layouts import Floats


def _turned(boxes: Floats, angle: float | Floats) -> Floats:
    """The whole scene, about the origin."""
    centres = (boxes[:, 0] + 1j * boxes[:, 1]) * np.exp(1j * angle)
    return np.column_stack([centres.real, centres.imag, boxes[:, 2:4], boxes[:, 4] + angle])


def _diagonal(corners: Floats) -> Floats:
    low, high = corners[:, :2], corners[:, 2:]
    return _turned(np.c_[(low + high) / 2, high - low, np.zeros(len(corners))], 0.7)


def _lines(rng: Generator, count: int) -> Floats:
    """Side by side, and about as long as all together are wide."""
    along, lengths = count * rng.uniform(-0.1, 0.1, count), count * rng.uniform(2, 4, count)
    across = 4.0 * (np.arange(count) - count // 2)
    return np.column_stack([along, across, lengths, rng.uniform(2, 3, count), np.zeros(count)])


def any_angle(rng: Generator, count: int) -> Floats:
    boxes = _diagonal(box_layouts.scattered(rng, count))
    return np.column_stack([boxes[:, :4], rng.uniform(-np.pi, np.pi, count)])


def turned_page(rng: Generator, count: int) -> Floats:
    return _turned(_lines(rng, count), 0.7)


def harbours(rng: Generator, count: int) -> Floats:
    """Seven rows of ships, each at its own angle."""
    row = np.arange(count) % 7
    return _turned(_lines(rng, count) + np.array([6 * count, 0, 0, 0, 0]), 0.3 + 0.9 * row)


def crossing_pages(rng: Generator, count: int) -> Floats:
    """Each line crosses most of those at the four other angles."""
    return _turned(_lines(rng, count), 0.3 + 0.6 * (np.arange(count) % 5))


def jackstraws(rng: Generator, count: int) -> Floats:
    """Lines at every angle, of which most cross."""
    return _turned(_lines(rng, count), rng.uniform(0, np.pi, count))


def spokes(rng: Generator, count: int) -> Floats:
    """Around a hub, without touching."""
    boxes = np.tile([2.0 * count, 0, 2 * count, 3, 0], (count, 1))
    return _turned(boxes, 2 * np.pi * rng.permutation(count) / count)


def needles(rng: Generator, count: int) -> Floats:
    """A hundred times as long as they are wide, at every angle. Each crosses a few."""
    return any_angle(rng, count) * [1, 1, 5, 0.05, 1]


def turned_padding(rng: Generator, count: int) -> Floats:
    return _diagonal(box_layouts.padded(rng, count))


def turned_outliers(rng: Generator, count: int) -> Floats:
    return _diagonal(box_layouts.with_outliers(rng, count))


def turned_scales(rng: Generator, count: int) -> Floats:
    return _diagonal(box_layouts.nested_scales(rng, count))


def turned_rules_and_specks(rng: Generator, count: int) -> Floats:
    return _diagonal(box_layouts.rules_and_specks(rng, count))


def turned_bars_and_rules(rng: Generator, count: int) -> Floats:
    return _diagonal(box_layouts.bars_and_rules(rng, count))


def turned_shapes(rng: Generator, count: int) -> Floats:
    return _diagonal(box_layouts.any_shape(rng, count))


def any_size_and_angle(rng: Generator, count: int) -> Floats:
    boxes = _diagonal(box_layouts.any_size(rng, count))
    return np.column_stack([boxes[:, :4], rng.uniform(-np.pi, np.pi, count)])


def turned_pile(rng: Generator, count: int) -> Floats:
    """All overlap, so that a high threshold keeps most."""
    return rng.normal([0, 0, 1000, 500, 0.7], [10, 10, 10, 10, 0.01], (count, 5))


def tower(rng: Generator, count: int) -> Floats:
    """3D boxes, stacked on one footprint."""
    boxes = rng.normal([0, 0, 0, 4, 2, 1, 0], [0.1, 0.1, 0.1, 0.1, 0.1, 0.1, 3], (count, 7))
    boxes[:, 2] += np.arange(count)
    return boxes


def shelves(rng: Generator, count: int) -> Floats:
    """3D boxes that fill a cube."""
    centres = rng.uniform(0, 3 * count ** (1 / 3), (count, 3))
    return np.column_stack(
        [centres, rng.uniform(0.5, 3, (count, 3)), rng.uniform(-np.pi, np.pi, count)]
    )


ROTATED_LAYOUTS = [
    any_angle, turned_page, harbours, crossing_pages, jackstraws, spokes, needles, turned_padding,
    turned_outliers, turned_scales, turned_rules_and_specks, turned_bars_and_rules, turned_shapes,
    any_size_and_angle, turned_pile, tower, shelves,
]  # fmt: skip
