"""A page of known text. As a program, `rendered_page.py FILE` saves one and prints its text."""

import sys

from PIL import Image, ImageDraw, ImageFont

ROWS = [
    ["Harbour Ferry Timetable"],
    ["Boats leave the north pier every 20 minutes, weather permitting."],
    ["Adult ticket", "Return", "12.50"],
    ["Bicycle", "Single", "3.80"],
    ["Passengers who missed the last crossing need not book again."],
    ["Questions? Call 555-0142 before noon."],
]
LINES = [cell for row in ROWS for cell in row]


def render(degrees=0, rows=ROWS, size=(960, 700), font_size=26):
    """In Pillow's own font, turned counter-clockwise."""
    paper = (250, 246, 235)
    page = Image.new("RGB", size, paper)
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(font_size)
    for y, row in enumerate(rows):
        for x, cell in enumerate(row):
            draw.text((80 + x * size[0] / 3, 90 + y * 1.9 * font_size), cell, (20, 20, 60), font)
    return page.rotate(degrees, Image.Resampling.BICUBIC, fillcolor=paper)


if __name__ == "__main__":
    render(4).save(sys.argv[1])
    print(*LINES, sep="\n")
