"""A dot plot of ratios on a logarithmic axis, as SVG."""

import math

TICKS = (0.25, 0.5, 1, 2, 5, 10, 20, 50, 100, 200)
COLOURS = {"large": "#0b5fa5", "small": "#e8921a"}
WIDTH, LEFT, RIGHT, TOP, LINE = 760, 190, 26, 56, 13


def _x(ratio):
    least, most = TICKS[0], TICKS[-1]
    share = math.log(min(max(ratio, least), most) / least) / math.log(most / least)
    return round(LEFT + share * (WIDTH - LEFT - RIGHT), 1)


def _text(x, y, words, anchor="start", weight="normal"):
    return f'<text x="{x}" y="{y + 4}" text-anchor="{anchor}" font-weight="{weight}">{words}</text>'


def _dot(x, y, size):
    return f'<circle cx="{x}" cy="{y}" r="3.5" fill="{COLOURS[size]}"/>'


def _line(x1, y1, x2, y2, colour):
    return f'<path d="M{x1} {y1}L{x2} {y2}" stroke="{colour}"/>'


def chart(suites):
    """`suites` holds the ratios by suite, program and size."""
    marks, y = [], TOP
    for suite, programs in filter(lambda item: item[1], suites.items()):
        marks.append(_text(8, y, suite, weight="bold"))
        for name, ratios in sorted(programs.items(), key=lambda item: -item[1].get("large", 0)):
            y += LINE
            row = _text(LEFT - 8, y, name, "end") + _line(LEFT, y, WIDTH - RIGHT, y, "#f0f0f0")
            marks.append(row + "".join(_dot(_x(r), y, size) for size, r in ratios.items()))
        y += 2 * LINE
    frame = [_text(8, 14, "JAX's run time over Lamina's", weight="bold")]
    for x, size in zip((WIDTH - 200, WIDTH - 100), COLOURS, strict=True):
        frame.append(_dot(x, 14, size) + _text(x + 8, 14, f"{size} inputs"))
    for tick in TICKS:
        x, colour = _x(tick), "#444" if tick == 1 else "#ddd"
        label = "≤" * (tick == TICKS[0]) + "≥" * (tick == TICKS[-1]) + f"{tick}x"
        labels = (_text(x, at, label, "middle") for at in (TOP - LINE, y))
        frame.append(_line(x, TOP, x, y - LINE, colour) + "".join(labels))
    size = f'width="{WIDTH}" height="{y + LINE}"'
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11">'
    )
    return "\n".join([opening, f'<rect {size} fill="white"/>', *frame, *marks, "</svg>\n"])
