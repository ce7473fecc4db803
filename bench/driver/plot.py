"""Draws one test against message size, for every contender, as SVG."""

from __future__ import annotations

import math
from html import escape

from .results import METRICS, Results
from .sizes import show_size

WIDTH, HEIGHT = 800, 420
LEFT, RIGHT, TOP, BOTTOM = 70, 590, 40, 370
# Okabe and Ito's palette, which readers with any colour vision can tell apart.
COLOURS = ["#d55e00", "#0072b2", "#56b4e9", "#009e73", "#cc79a7", "#e69f00", "#000000"]


def text(x: float, y: float, words: str, anchor: str = "middle", more: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"{more}>{escape(words)}</text>'


def path(corners: list[tuple[float, float]], colour: str, width: float = 1) -> str:
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in corners)
    return f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def value_ticks(values: list[float], logarithmic: bool) -> list[float]:
    if logarithmic:
        low, high = math.floor(math.log10(min(values))), math.floor(math.log10(max(values))) + 1
        return [10.0**power for power in range(low, high + 1)]
    decade = 10.0 ** math.floor(math.log10(max(values) / 8))
    step = next(decade * n for n in (1, 2, 5, 10) if max(values) <= 8 * decade * n)
    return [step * i for i in range(math.ceil(max(values) / step) + 1)]


def draw(results: Results, test: str) -> str:
    """Returns nothing if the run has too few sizes for a curve."""
    place, metric = results.main_place, METRICS[test]
    points = results.points(place, results.sluice, test)
    if len(points) < 2:
        return ""
    curves = {
        name: [(p.size, median) for p in points if (median := results.median(place, name, p))]
        for name in results.contenders(place)
        if name == results.sluice or not name.startswith(("sluice-", "perftest"))
    }
    logarithmic = metric.lower_is_better
    ticks = value_ticks([value for curve in curves.values() for _, value in curve], logarithmic)
    first, last = math.log2(points[0].size), math.log2(points[-1].size)

    def x_of(size: int) -> float:
        return LEFT + (RIGHT - LEFT) * (math.log2(size) - first) / (last - first)

    def y_of(value: float) -> float:
        low, at, high = (math.log(v) if logarithmic else v for v in (ticks[0], value, ticks[-1]))
        return BOTTOM - (BOTTOM - TOP) * (at - low) / (high - low)

    title = f"{metric.title} ({metric.unit}); {'lower' if logarithmic else 'higher'} is better"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" '
        f'width="{WIDTH}" height="{HEIGHT}" font-family="sans-serif" font-size="12">',
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>',
        text(LEFT, TOP - 16, title, "start", ' font-size="15"'),
        text((LEFT + RIGHT) / 2, BOTTOM + 38, "Message size"),
    ]
    for tick in ticks:
        parts.append(path([(LEFT, y_of(tick)), (RIGHT, y_of(tick))], "#ddd"))
        parts.append(text(LEFT - 8, y_of(tick) + 4, f"{tick:,.10g}", "end"))
    for _, size in points[:: math.ceil(len(points) / 9)]:
        parts.append(path([(x_of(size), TOP), (x_of(size), BOTTOM)], "#eee"))
        parts.append(text(x_of(size), BOTTOM + 18, show_size(size)))
    # Backwards, so that Sluice's curve lies on top.
    for row, (name, curve) in reversed(list(enumerate(curves.items()))):
        colour, width = COLOURS[row % len(COLOURS)], 3 if name == results.sluice else 1.5
        y = TOP + 10 + 20 * row
        parts.append(path([(x_of(size), y_of(value)) for size, value in curve], colour, width))
        parts.append(path([(RIGHT + 12, y), (RIGHT + 32, y)], colour, width))
        parts.append(text(RIGHT + 38, y + 4, results.labels[name], "start"))
    return "\n".join([*parts, "</svg>\n"])
