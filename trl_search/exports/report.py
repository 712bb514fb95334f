"""Self-contained HTML pages: a run with a sample of its trees, or any one tree in full."""

import heapq
import io
from collections import Counter
from contextlib import closing
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import jinja2

from trl_search.errors import BadProblem, InputError
from trl_search.exports.charts import difficulty_chart, yield_chart
from trl_search.exports.left_out import REASONS
from trl_search.files import write_text
from trl_search.problems.images import data_url, decode_image
from trl_search.problems.problem import Problem
from trl_search.record.log import LogReader
from trl_search.record.record import Record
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
        return render_page(
            "report.html",
            step_length=max(200, TEXT_BUDGET // max(1, steps)),
            settings=self.settings,
            stats=stats,
            charts=[
                difficulty_chart(self.settings.kind, stats),
                yield_chart(list(zip(tokens, solutions, strict=True))),
            ],
            sample=[(problem, tree, pick_pairs(tree, max_pairs)) for _, problem, tree in sample],
        )


def write_problem_report(record: Record, wanted: int | str) -> Path:
    """The page of the problem with this row number or id. It only reads the record, so a job may be at work there."""
    record.make_readable()
    settings = record.read_settings()
    problem = _find_problem(record, settings, str(wanted).strip())
    with closing(LogReader(record.log_folder(settings))) as log:
        history = log.history(problem.id)
    if not history.rollouts:
        reason = history.failure or "the run has not reached it"
        raise InputError(f"Row {problem.row} has no rollouts: {reason}.")
    tree = history.grow_tree(problem, settings.row_rules())
    pairs = pick_pairs(tree, settings.export_options.get("max_pairs", 0))
    page = render_page("report_problem.html", None, settings=settings, problem=problem, tree=tree, pairs=pairs)
    write_text(path := record.run_folder / f"report-{problem.row}.html", page)
    return path


def _find_problem(record: Record, settings: Settings, wanted: str) -> Problem:
    rows = 0
    for problem in record.problems(settings):
        if wanted and wanted in (str(problem.row), problem.id):
            if problem.skipped:
                raise InputError(f"Row {problem.row} was skipped: {problem.skipped}.")
            return problem
        rows = problem.row
    raise InputError(
        f"{record.run_folder} has no problem {wanted!r}. Give a row of its input, from 1 to {rows}, or a `problem_id`."
    )


def render_page(template: str, step_length: int | None, **values: Any) -> str:
    """With no `step_length`, no text loses its middle."""
    return _environment(step_length).get_template(template).render(values)


@cache
def _environment(step_length: int | None) -> jinja2.Environment:
    def clip(text: str, limit: int | None = None) -> str:
        return _clip(text, limit or step_length) if step_length else text.strip()

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {
        "number": "{:,}".format,
        "percent": "{:.0%}".format,
        "clip": clip,
        "opening": lambda text: text.strip()[:300],
        "chain": _chain,
        "hue": _hue,
        "thumbnail": _thumbnail,
    }
    environment.globals |= {"flaws": REASONS, "whole": not step_length}
    return environment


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
