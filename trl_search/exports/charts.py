"""The charts of cards and reports, as SVG. Their labels are numbers and our own words, never users' text."""

from collections.abc import Mapping, Sequence
from typing import Any

WIDTH, HEIGHT, LEFT, TOP, BOTTOM = 520, 240, 56, 22, 44
PLOT_WIDTH, BASE = WIDTH - LEFT - 24, HEIGHT - BOTTOM
INK, GREY = "#3b6fb6", "#6b7280"
SINGLE_BARS = 8


def difficulty_bars(kind: str, stats: dict[str, Any]) -> tuple[str, dict[str, int]]:
    """What the axis measures, and the number of problems at each place on it."""
    if kind != "filter":
        bars = {f"{10 * tenth}": count for tenth, count in enumerate(stats["pass_rates"])}
        return "right rollouts of a problem, up to (%)", bars
    counts = stats["iterations"]
    bars = {str(failures): count for failures, count in enumerate(counts[:SINGLE_BARS])}
    start = SINGLE_BARS
    while start < len(counts):
        end = min(2 * start, len(counts))
        bars[f"{start}-{end - 1}" if end - start > 1 else str(start)], start = sum(counts[start:end]), end
    return "failed iterations before a problem was solved", bars | {"unsolved": stats["unsolved"]}


def difficulty_chart(kind: str, stats: dict[str, Any]) -> str:
    axis, bars = difficulty_bars(kind, stats)
    width, tallest, marks = PLOT_WIDTH / len(bars), max(1, *bars.values()), []
    for place, (label, count) in enumerate(bars.items()):
        x, height = LEFT + (place + 0.5) * width, (BASE - TOP) * count / tallest
        marks += [
            f'<path d="M{x:.1f} {BASE}v-{height:.1f}" stroke="{INK}" stroke-width="{0.8 * width:.1f}"/>',
            _text(x, BASE - height - 5, f"{count:,}"),
            _text(x, BASE + 16, label),
        ]
    return _frame(marks, axis, "problems")


def yield_chart(points: Sequence[tuple[int, int]]) -> str:
    """`points` are running totals of generated tokens and of distinct solutions."""
    tokens, solutions = (max(1, total) for total in points[-1])
    line = " ".join(
        f"{LEFT + PLOT_WIDTH * x / tokens:.1f},{BASE - (BASE - TOP) * y / solutions:.1f}" for x, y in points
    )
    marks = [f'<polyline points="{line}" fill="none" stroke="{INK}" stroke-width="2.5"/>']
    for share in (0, 0.5, 1):
        marks.append(_text(LEFT + PLOT_WIDTH * share, BASE + 16, _short(tokens * share)))
        marks.append(_text(LEFT - 18, BASE - (BASE - TOP) * share + 4, _short(solutions * share)))
    return _frame(marks, "generated tokens", "distinct right solutions")


def line_chart(points: Sequence[tuple[int, float]], x_label: str, y_label: str) -> str:
    """A training metric at each step."""
    last, values = points[-1][0], [value for _, value in points]
    low, high = min(0, *values), max(1e-9, *values)
    places = [(LEFT + PLOT_WIDTH * step / last, _height((value - low) / (high - low))) for step, value in points]
    line = " ".join(f"{x:.1f},{y:.1f}" for x, y in [places[0], *places])  # A single point shows as a dot.
    marks = [f'<polyline points="{line}" fill="none" stroke="{INK}" stroke-width="2" stroke-linecap="round"/>']
    marks += [_text(LEFT + PLOT_WIDTH * step / last, BASE + 16, f"{step:,}") for step in sorted({0, last // 2, last})]
    marks += [_text(LEFT - 18, _height(share) + 4, f"{low + share * (high - low):.2g}") for share in (0, 0.5, 1)]
    return _frame(marks, x_label, y_label)


def estimates_chart(estimates: Mapping[str, tuple[float, float, float]], x_label: str, y_label: str) -> str:
    """Shares, each with its interval."""
    marks = [_text(LEFT - 18, _height(share) + 4, f"{share:.0%}") for share in (0, 0.5, 1)]
    for place, (label, (mean, low, high)) in enumerate(estimates.items()):
        x = LEFT + (place + 0.5) * PLOT_WIDTH / len(estimates)
        marks += [
            f'<path d="M{x:.1f} {_height(low):.1f}V{_height(high):.1f}" stroke="{INK}" stroke-width="2"/>',
            f'<circle cx="{x:.1f}" cy="{_height(mean):.1f}" r="5" fill="{INK}"/>',
            _text(x, _height(high) - 6, f"{mean:.0%}"),
            _text(x, BASE + 16, label),
        ]
    return _frame(marks, x_label, y_label)


def _height(share: float) -> float:
    return BASE - (BASE - TOP) * share


def _short(number: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number >= size:
            return f"{number / size:.3g}{suffix}"
    return f"{number:.0f}"


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {attributes}>{text}</text>'


def _frame(marks: list[str], x_label: str, y_label: str) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" role="img" '
        f'font-family="sans-serif" font-size="12" text-anchor="middle" fill="{GREY}">'
        f'<title>{y_label} by {x_label}</title><path d="M{LEFT} {BASE}h{PLOT_WIDTH}" stroke="{GREY}"/>{"".join(marks)}'
        + _text(LEFT + PLOT_WIDTH / 2, HEIGHT - 8, x_label)
        + _text(-(TOP + BASE) / 2, 14, y_label, 'transform="rotate(-90)"')
        + "</svg>"
    )
