"""The `selected` and `scored` configs of a filter."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from trl_search.answers.check import final_answer
from trl_search.answers.reference import read_reference, reference_text
from trl_search.errors import BadProblem, InputError, without_servers_words
from trl_search.exports.own_columns import OwnColumns, renamed
from trl_search.exports.shape import BOOLEAN, INTEGER, NUMBER, TEXT, Row
from trl_search.exports.tables import Tables
from trl_search.options import pick
from trl_search.problems.problem import Problem
from trl_search.record.record import Record
from trl_search.record.settings import Settings
from trl_search.rewards.reward import as_trls_solution
from trl_search.search.difficulty import DifficultyOptions, MCTSDifficulty
from trl_search.search.tree import Tree, Verdict

_SCORES = {
    "solved": BOOLEAN,
    "iterations": INTEGER,
    "selected": BOOLEAN,
    "pass_rate": NUMBER,
    "common_wrong_answer": TEXT,
}


class Selection(Tables):
    def __init__(self, record: Record, settings: Settings):
        super().__init__(record, settings)
        searched = pick(DifficultyOptions, settings.options)
        self._wanted = wanted = pick(DifficultyOptions, self.options | {"max_iterations": None})
        self._strategy = searched.measure() if searched.method == "mcts" else wanted.measure()
        needed = wanted.threshold + 1 + (not wanted.keep_unsolved)
        if searched.method == "mcts" and needed > searched.iteration_limit:
            raise InputError(
                f"The search stopped after {searched.iteration_limit} iterations, too early to tell. Run the "
                f"filter again with `--max_iterations {max(needed, 50)}`, which goes on from there."
            )
        self._histogram: Counter[int] = Counter()
        self._unsolved = self._selected = 0

        reserved = [*_SCORES, "skipped", *self.shape.common]
        self._own = OwnColumns(settings.features, record.problems(settings))
        # `trl grpo` hands a reward only the row, so that must hold the `solution` which the run gave the reward.
        packages = {reward["path"].partition(":")[0].partition(".")[0] for reward in settings.rewards}
        self._for_trl = "trl" in packages
        ready = {"prompt": self.shape.prompt, "answer": TEXT}
        if self._for_trl or packages != {"trl_search"} and "solution" not in self._own.types:
            ready["solution"] = TEXT
        self._scored, self._kept = self._own.names(reserved), self._own.names([*reserved, *ready])
        self.features = {
            "selected": {**renamed(self._own.types, self._kept), **ready, **_SCORES, **self.shape.common},
            "scored": {**renamed(self._own.types, self._scored), **_SCORES, "skipped": TEXT, **self.shape.common},
            **self.features,
        }

    def skip_reason(self, tree: Tree, finished: bool, failure: str | None) -> str | None:
        if self._score(tree)["selected"] is not None or not (finished or failure):
            return None
        if failure:
            return failure
        if self._strategy.ask(tree):
            raise InputError(
                "The search stopped too early to tell for these pass rates. Run the filter again with them, which "
                "goes on from there, or with `--no_stop_early`."
            )
        return "its rollouts were cut off or not graded"

    def rows(self, problem: Problem, tree: Tree) -> Iterator[tuple[str, Row]]:
        scores = {} if problem.skipped or not tree.rollouts else self._score(tree)
        if scores.get("selected") is not None:
            if scores["solved"]:
                self._histogram[scores["iterations"]] += 1
            else:
                self._unsolved += 1
                scores["common_wrong_answer"] = _common_wrong_answer(problem, tree)
        shared = self.shape.shared(problem) if problem.id else {}
        common = {name: value for name, value in shared.items() if name != "prompt"}
        own = self._own.values(problem)
        outcome = {
            "selected": bool(scores.get("selected")),
            "skipped": problem.skipped and without_servers_words(problem.skipped),
        }
        yield "scored", renamed(own, self._scored) | common | scores | outcome
        if scores.get("selected"):
            self._selected += 1
            yield "selected", self._references(problem) | renamed(own, self._kept) | shared | scores
        yield from super().rows(problem, tree)

    def stats(self) -> dict[str, Any]:
        histogram = [self._histogram[count] for count in range(max(self._histogram, default=-1) + 1)]
        return {
            "solved": sum(histogram),
            "unsolved": self._unsolved,
            "selected": self._selected,
            "iterations": histogram,
        }

    def _references(self, problem: Problem) -> Row:
        answer = problem.bare_answer
        if answer is None or isinstance(problem.answer, dict) and not self._for_trl:
            return {"answer": answer, "solution": answer}
        return {
            "answer": answer,
            "solution": as_trls_solution(answer) if self._for_trl else reference_text(problem.answer),
        }

    def _score(self, tree: Tree) -> Row:
        """`selected` is `None` if the rollouts do not settle it."""
        root, config = tree.root, self._wanted
        if isinstance(self._strategy, MCTSDifficulty):
            difficulty = self._strategy.difficulty(tree)
            solved, iterations, selected = difficulty.solved, difficulty.iterations, None
            if solved:
                selected = iterations > config.threshold
            elif iterations > config.threshold if config.keep_unsolved else iterations == self._strategy.max_rollouts:
                selected = config.keep_unsolved
        else:
            verdicts = [rollout.verdict for rollout in tree.rollouts.values()] + [Verdict.RIGHT]
            solved, iterations = root.wins > 0, verdicts[: verdicts.index(Verdict.RIGHT)].count(Verdict.WRONG)
            selected = self._strategy.keeps(tree)
        pass_rate = root.wins / (root.wins + root.losses) if root.wins + root.losses else None
        return {"solved": solved, "iterations": iterations, "selected": selected, "pass_rate": pass_rate}


def _common_wrong_answer(problem: Problem, tree: Tree) -> str | None:
    """When most rollouts agree on another answer, the reference may be what is wrong."""
    try:
        reference = read_reference(problem.answer)
    except BadProblem:
        return None
    wrong = (
        tree.leaves[number].text() for number, rollout in tree.rollouts.items() if rollout.verdict is Verdict.WRONG
    )
    answers = Counter(filter(None, (final_answer(text, reference, problem.text, problem.choices) for text in wrong)))
    return answers.most_common(1)[0][0] if answers else None
