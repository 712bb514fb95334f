"""A dry run: the first prompts as the model gets them, and a search of a few problems in a temporary folder."""

import heapq
import json
import logging
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice

from trl_search.answers.reference import read_reference
from trl_search.builder.job import Job
from trl_search.builder.projection import Projection, scale_count, scale_up
from trl_search.builder.run import SearchRun
from trl_search.engines.base import Request
from trl_search.errors import BadProblem
from trl_search.exports.export import export
from trl_search.exports.significance import Estimate
from trl_search.exports.summary import MANY
from trl_search.problems.problem import Problem
from trl_search.problems.sources.rows import Rows
from trl_search.record.record import Record
from trl_search.sampling.loop import Search
from trl_search.sampling.policy import rollout_seed
from trl_search.search.strategy import Steering
from trl_search.search.tree import Node

logger = logging.getLogger(__name__)

SHOWN = 3
"""Prompts of each set, and reasons for skipping a row."""
PILOT_ROLLOUTS, FEWEST_PROBLEMS, MOST_PROBLEMS = 256, 8, 64
"""By default a pilot has as many problems as may take these rollouts, within these bounds."""
SHORTEST_BURST, LONGEST_BURST = 8, 128


class Pilot:
    """`add` each set of problems, and then `project`. The `job`'s `output_dir` is a temporary folder."""

    def __init__(self, job: Job, size: int | None):
        usual = min(max(PILOT_ROLLOUTS // job.strategy.max_rollouts, FEWEST_PROBLEMS), MOST_PROBLEMS)
        self._job, self._size = job, usual if size is None else size
        self._sample: list[Problem] = []
        self._count, self._skipped = 0, Counter[str]()
        self._first_skipped: list[str] = []

    def add(self, problems: Iterable[Problem], rows: Rows) -> None:
        """Show the first problems, and draw from all at random, because many files are sorted by difficulty."""
        self._rows, taken = rows, {problem.id for problem in self._sample}
        usable = (problem for problem in self._survey(problems, rows.name) if problem.id not in taken)
        drawn = heapq.nsmallest(self._size + 1, usable, key=self._lot)  # Asked for none, it would read none.
        self._sample = sorted([*self._sample, *drawn], key=self._lot)[: self._size]

    def project(self) -> Projection:
        notes = []
        if skipped := self._skipped.total():
            notes = [f"Rows that would be skipped: {skipped:,}.", *self._first_skipped]
        if not self._sample:
            return Projection(self._count, {}, {}, notes)
        job, record = self._job, Record(self._job.config.folder)
        logger.warning("Searching %d problems, drawn at random, as a pilot.", len(self._sample))
        with record.locked():
            job.prepare(record, self._sample, self._rows)
        searches, full_pace = [], 0.0
        for search in job.search([record], len(self._sample)):
            searches.append(search)
            if len(searches) == len(self._sample) < self._count:  # The engine is still running.
                full_pace = self._pace_of_a_full_batch(searches)
        export(record, record.read_settings())
        run = SearchRun(record.run_folder)
        run.require_searched()

        figures = _by_problem(run)
        pilot: dict[str, float] = {name: sum(values) for name, values in figures.items()}
        sizes, total = self._scale(figures["tokens"])
        whole_run = {name: scale_up(values, sizes, total) for name, values in figures.items()}
        for name in {"solved", "selected rows"} & figures.keys():
            whole_run[name] = scale_count(pilot[name], len(sizes), whole_run["problems"])
        # The pilot's own time stands for the end of the run, when the batch empties. The rest has a full batch.
        seconds = pilot["seconds"] = run.stats["seconds"]
        pace = max(full_pace, pilot["tokens"] / max(seconds, 0.05), 1e-9)
        whole_run["seconds"] = Estimate(*(seconds + (each - pilot["tokens"]) / pace for each in whole_run["tokens"]))
        return Projection(self._count, pilot, whole_run, [*notes, *self._notes(run, whole_run["problems"].mean)])

    def _lot(self, problem: Problem) -> int:
        return rollout_seed("pilot", self._job.config.seed, problem.id)

    def _survey(self, problems: Iterable[Problem], source: str) -> Iterator[Problem]:
        """The usable problems. It counts them and the others, and shows the first of each."""
        before = self._count
        for problem in problems:
            if problem.skipped:
                self._skipped[source] += 1
                if self._skipped[source] <= SHOWN:
                    self._first_skipped.append(f"  row {problem.row} of {source}: {problem.skipped}")
                continue
            self._count += 1
            if self._count - before <= SHOWN:
                logger.warning("Row %d of %s:\n%s\n", problem.row, source, self._as_used(problem))
            yield problem

    def _as_used(self, problem: Problem) -> str:
        """The first request itself, so with the chat template and any few-shot examples."""
        try:
            request = self._request(problem, problem.new_tree().root, 0)
        except BadProblem as reason:
            return f"It cannot be searched: {reason}."
        if request.ids:
            prompt = self._job.policy.source.tokenizer.decode(request.short_ids)
        else:
            prompt = json.dumps(request.messages, indent=2, ensure_ascii=False)
        reference = problem.bare_answer if self._job.rewards.reference_check is read_reference else problem.answer
        return f"{prompt}\nReference: {'none' if reference is None else reference}"

    def _request(self, problem: Problem, start: Node, number: int, search: Search | None = None) -> Request:
        policy = self._job.policy
        prompt = search and search.prompt or policy.prompt(problem)
        return policy.attempt(problem, prompt, number, start, Steering(), None).request

    def _scale(self, tokens: Sequence[float]) -> tuple[Sequence[float], float]:
        """The size of each problem of the pilot and of the whole run, in whichever runs out first."""
        budget = self._job.config.max_total_tokens
        if budget and budget < sum(tokens) / len(tokens) * self._count:
            return tokens, budget
        return [1] * len(tokens), self._count

    def _pace_of_a_full_batch(self, searches: Sequence[Search]) -> float:
        """Tokens a second. A pilot leaves most of a GPU's batch empty, so its own pace says little.

        This times a short burst of as many requests as the run would have at once, from the middles of rollouts.
        """
        job, rollouts = self._job, [(each, leaf) for each in searches for leaf in each.tree.leaves.values()]
        if not rollouts:
            return 0.0
        tokens = [sum(rollout.generated_tokens for rollout in each.tree.rollouts.values()) for each in searches]
        problems = scale_up([1] * len(tokens), *self._scale(tokens)).mean
        at_once = len(job.strategy.ask(searches[0].problem.new_tree()))
        width = min(job.policy.engine.batch_size, round(problems * at_once))
        length = min(max(sum(tokens) // len(rollouts) // 4, SHORTEST_BURST), LONGEST_BURST)
        if width <= len(searches) * at_once:
            return 0.0
        requests = []
        for number, (search, leaf) in enumerate(islice(cycle(rollouts), width)):
            middle = [search.tree.root, *leaf.path()][leaf.depth // 2]
            request = self._request(search.problem, middle, number, search)
            requests.append(replace(request, max_tokens=min(request.max_tokens, length), problem_id=str(number)))

        started = time.monotonic()
        futures = [job.policy.engine.submit(request) for request in requests]
        while job.policy.engine.work():
            pass
        drawn = sum(future.result().generated_tokens for future in futures if not future.exception())
        return drawn / max(time.monotonic() - started, 1e-9)

    def _notes(self, run: SearchRun, reached: float) -> Iterator[str]:
        stats, config = run.stats, self._job.config
        if round(reached) < self._count:
            yield f"`max_total_tokens` would end the run after about {reached:,.0f} of the {self._count:,} problems."
        if (cut_off := (stats["truncated"] - stats["abandoned"]) / max(1, stats["rollouts"])) > MANY:
            yield f"`max_completion_length` ({config.max_completion_length}) cut off {cut_off:.0%} of the rollouts."
        if stats["ungraded"]:
            yield f"The reward gave no verdict on {stats['ungraded']:,} rollouts."
        if not stats["solved"]:
            yield "The pilot solved nothing. Check the references above, or try a larger pilot."
        yield from (f"The pilot skipped row {each['row']}: {each['reason']}." for each in run.skipped(SHOWN))
        yield "The time is for one process, and leaves out loading the model."


def _by_problem(run: SearchRun) -> dict[str, list[float]]:
    """Each figure, for each problem that the pilot reached."""
    rows = {
        f"{name} rows": Counter(run.load(name)["problem_id"])
        for name in ("sft", "dpo", "stepwise", "selected")
        if name in run.stats["rows"]
    }
    searched = run.record.trees(run.record.read_settings())
    trees = [tree for _, tree, history in searched if tree.rollouts or history.failure]
    return {
        "problems": [1] * len(trees),
        "solved": [tree.root.wins > 0 for tree in trees],
        **{name: [counts[tree.problem_id] for tree in trees] for name, counts in rows.items()},
        "rollouts": [len(tree.rollouts) for tree in trees],
        "tokens": [sum(rollout.generated_tokens for rollout in tree.rollouts.values()) for tree in trees],
    }
