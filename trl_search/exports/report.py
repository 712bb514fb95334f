"""One self-contained HTML page about a run: its numbers, and a sample of its trees."""

import heapq
import io
from collections import Counter
from importlib.resources import files
from itertools import accumulate
from typing import Any

import jinja2

from trl_search.errors import BadProblem
from trl_search.exports.charts import difficulty_chart, yield_chart
from trl_search.problems.images import data_url, decode_image
from trl_search.problems.problem import Problem
from trl_search.record.settings import Settings
from trl_search.search.pairs import pick_pairs
from trl_search.search.tree import Node, Tree

SAMPLE = 60
TEXT_BUDGET = 2_000_000
"""Characters of steps on the whole page. Long steps lose their middles to fit."""


class Report:
    """Sees every tree once, and keeps only totals and the sample."""

    def __init__(self, settings: Settings):
        self.settings = settings
        self._sample: list[tuple[str, Problem, Tree]] = []
        self._tokens: Counter[int] = Counter()
        self._solutions: Counter[int | None] = Counter()

    def add(self, problem: Problem, tree: Tree) -> None:
        for number, rollout in tree.rollouts.items():
            self._tokens[number] += rollout.generated_tokens
        self._solutions.update(leaf.origin for leaf in tree.solutions)
        if tree.rollouts:  # Ids are hashes, so the highest are a random sample that stays the same between exports.
            (heapq.heappush if len(self._sample) < SAMPLE else heapq.heappushpop)(
                self._sample, (problem.id, problem, tree)
            )

    def html(self, stats: dict[str, Any]) -> str:
        # As if the budget of rollouts had been raised by one at a time, for all problems together.
        numbers = range(max(self._tokens, default=0) + 1)
        tokens = accumulate(map(self._tokens.__getitem__, numbers), initial=0)
        solutions = accumulate(map(self._solutions.__getitem__, numbers), initial=0)
        max_pairs = self.settings.export_options.get("max_pairs", 0)
        sample = sorted(self._sample, key=lambda entry: entry[1].row)
        steps = sum(len(rollout.steps) for _, _, tree in sample for rollout in tree.rollouts.values())
        longest = max(200, TEXT_BUDGET // max(1, steps))

        environment = jinja2.Environment(
            autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
        )
        environment.filters |= {
            "number": "{:,}".format,
            "percent": "{:.0%}".format,
            "clip": lambda text, limit=longest: _clip(text, limit),
            "chain": _chain,
            "hue": _hue,
            "thumbnail": _thumbnail,
        }
        return environment.from_string(files(__package__).joinpath("report.html").read_text(encoding="utf-8")).render(
            settings=self.settings,
            stats=stats,
            charts=[
                difficulty_chart(self.settings.kind, stats),
                yield_chart(list(zip(tokens, solutions, strict=True))),
            ],
            sample=[(problem, tree, pick_pairs(tree, max_pairs)) for _, problem, tree in sample],
        )


def _chain(node: Node) -> list[Node]:
    """A node and those after it, up to the next fork."""
    nodes = [node]
    while len(nodes[-1].children) == 1:
        nodes += nodes[-1].children.values()
    return nodes


def _hue(node: Node) -> str:
    """From red, where every graded rollout through it was wrong, to green. Grey where none was graded."""
    graded = node.wins + node.losses
    return f"--hue:{round(135 * node.wins / graded)}" if graded else "--saturation:0%"


def _clip(text: str, limit: int) -> str:
    text = text.strip()
    return text if len(text) <= limit else f"{text[: limit // 2]} […] {text[-limit // 2 :]}"


def _thumbnail(file: bytes) -> str:
    try:
        image = decode_image(file)
    except BadProblem:
        return ""
    image.thumbnail((280, 280))
    buffer = io.BytesIO()
    image.convert("RGBA").save(buffer, "WEBP")
    return data_url(buffer.getvalue())
