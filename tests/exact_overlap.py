"""The overlap of rotated boxes by polygon clipping, in rationals. Sines are good to 2^-128."""

import functools
from fractions import Fraction

BITS = 1300  # Enough to reduce the largest float64.


def scaled_arctan(inverse):
    terms = enumerate(range(1, BITS, 2))
    return sum((-1) ** i * ((1 << BITS) // (n * inverse**n)) for i, n in terms)


TURN = Fraction(32 * scaled_arctan(5) - 8 * scaled_arctan(239), 1 << BITS)  # Machin's formula.


@functools.cache
def direction(angle):
    """(cosine, sine), from the series of exp(i angle)."""
    one = 1 << 140
    rest = int(Fraction(angle) % TURN * one)
    sums, term = [0, 0, 0, 0], one
    for n in range(90):
        sums[n % 4] += term
        term = term * rest // (one * (n + 1))
    return Fraction(sums[0] - sums[2], one), Fraction(sums[1] - sums[3], one)


def corners(x, y, width, height, angle):
    cos, sin = direction(angle)
    steps = [(i * width / 2, j * height / 2) for i, j in ((-1, -1), (1, -1), (1, 1), (-1, 1))]
    return [(x + u * cos - v * sin, y + u * sin + v * cos) for u, v in steps]


def edges(polygon):
    return zip(polygon, polygon[1:] + polygon[:1], strict=True)


def left_part(polygon, start, end):
    """One step of Sutherland and Hodgman's method."""
    dx, dy = end[0] - start[0], end[1] - start[1]
    sided = [(x, y, dx * (y - start[1]) - dy * (x - start[0])) for x, y in polygon]
    part = []
    for (x, y, side), (next_x, next_y, next_side) in edges(sided):
        if side >= 0:
            part.append((x, y))
        if side * next_side < 0:
            share = side / (side - next_side)
            part.append((x + share * (next_x - x), y + share * (next_y - y)))
    return part


def as_3d(box):
    fields = [Fraction(float(field)) for field in box]
    return fields if len(fields) == 7 else [*fields[:2], 0, *fields[2:4], 1, fields[4]]


def overlaps(a, b):
    """Of two rotated or 3D boxes, by each value of `overlap`."""
    a, b = as_3d(a), as_3d(b)
    polygon, window = (corners(*box[:2], *box[3:5], box[6]) for box in (a, b))
    for start, end in edges(window):
        polygon = left_part(polygon, start, end)
    area = sum(p[0] * q[1] - p[1] * q[0] for p, q in edges(polygon)) / 2
    top, bottom = (min(sign * box[2] + Fraction(box[5], 2) for box in (a, b)) for sign in (1, -1))
    common = Fraction(area) * max(top + bottom, 0)
    first, second = (box[3] * box[4] * box[5] for box in (a, b))
    wholes = {"iou": first + second - common, "ios": min(first, second), "iof": first}
    return {name: float(common / whole) for name, whole in wholes.items()}
