"""Evaluations of the same problems, side by side."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from trl_search.errors import InputError
from trl_search.exports.outcomes import Outcome, Outcomes
from trl_search.exports.significance import Estimate, paired_estimate, paired_p_value, wilson_estimate
from trl_search.exports.text_table import text_table
from trl_search.exports.votes import given_answer
from trl_search.files import distinct_endings
from trl_search.problems.problem import Problem
from trl_search.record.log import LogReader
from trl_search.search.tree import Verdict

_SAMPLING_OPTIONS = (
    *("temperature", "top_p", "top_k", "generation_kwargs", "max_completion_length", "stop_strings"),
    *("instruction", "system_prompt", "chat_template_kwargs", "few_shot_examples", "num_few_shot"),
)


@dataclass(frozen=True)
class Score:
    """One run on the problems that all runs have. The last four fields are against the first run, which has `None`."""

    name: str
    model: str
    problems: int
    accuracy: Estimate
    mean_length: float
    """Tokens in a sample."""
    truncated: float
    """The share of the samples that were cut off."""
    difference: Estimate | None = None
    won: int | None = None
    """Problems on which it has more right samples than the first run."""
    lost: int | None = None
    p_value: float | None = None


@dataclass(frozen=True)
class Answer:
    """A run's reply to a changed problem: a right sample of the run that did better, and a failed one of the other."""

    solution: str
    final_answer: str | None
    verdict: Verdict
    right_samples: int


@dataclass(frozen=True)
class Change:
    """A problem on which `run` has more right samples than the first run (`won`), or fewer."""

    run: str
    test_set: str
    row: int
    prompt: str
    """The text of the question, as the first run asked it."""
    images: list[bytes]
    reference: str | None
    won: bool
    before: Answer
    after: Answer


def compare(*runs: Any) -> Comparison:
    """Compare evaluations with the first of them, on the problems that all have scored.

    Args:
        runs (`str`, `Path`, or what `evaluate` returns):
            Two or more evaluations, each on one test set or on several.
    """
    if len(runs) < 2:
        raise InputError("Give two or more evaluations to compare. The first is the one that the others must beat.")
    return Comparison([Outcomes(run) for run in runs])


class Comparison:
    """What `compare` returns. Printing it gives the tables.

    Attributes:
        overall (`list[Score]`): A score for each run, in the order given, on the problems of all test sets together.
        test_sets (`dict[str, list[Score]]`): The same for each test set of the first run.
        samples (`int`): The samples of each problem that count, which is as many as every run has.
        notes (`list[str]`): What to know before trusting the figures, such as settings that differ.
    """

    def __init__(self, runs: Sequence[Outcomes]):
        self._runs, self._names, first = runs, _names([run.folder for run in runs]), runs[0]
        self._shared = {key for key in first.questions if all(key in run.questions for run in runs)}
        if not self._shared:
            raise InputError(
                f"{' and '.join(self._names)} have no scored problem in common. Evaluate them on the same test set, "
                "with the same `prompt_template`."
            )
        self._require_same_references()
        self.samples: int = min(each.options["num_samples"] for run in runs for each in run.settings.values())
        self.overall = self._scores(None)
        names = [name for name, found in first.by_test_set.items() if self._shared & found.keys()]
        self.test_sets = {name: self._scores(name) for name in names}
        self.notes = list(self._notes())

    def changes(self, run: int = -1) -> Iterator[Change]:
        """The problems that the run at this position won or lost, once each, in the order of the first run."""
        first, other = self._runs[0], self._runs[run]
        with ExitStack() as stack:
            logs = {
                (each, name): stack.enter_context(closing(LogReader(record.log_folder(each.settings[name]))))
                for each in {first, other}
                for name, record in each.records.items()
            }
            for name in self.test_sets:
                keys = {each.problem_id: key for key, each in first.questions.items() if each.test_set == name}
                for problem in first.records[name].problems(first.settings[name]):
                    if problem.skipped or (key := keys.get(problem.id)) not in self._shared:
                        continue
                    old, new = first.questions[key], other.find(name, key)
                    if gain := new.right(self.samples) - old.right(self.samples):
                        before = self._answer(problem, old, logs[first, name], right=gain < 0)
                        after = self._answer(problem, new, logs[other, new.test_set], right=gain > 0)
                        about = problem.row, problem.text, problem.images, old.reference
                        yield Change(self._names[run], name, *about, gain > 0, before, after)

    def as_dict(self) -> dict[str, Any]:
        """The attributes, ready for JSON. An estimate becomes its `mean`, `low` and `high`."""

        def plain(scores: list[Score]) -> list[dict[str, Any]]:
            return [
                {name: value._asdict() if isinstance(value, Estimate) else value for name, value in fields.items()}
                for fields in map(asdict, scores)
            ]

        test_sets = {name: plain(scores) for name, scores in self.test_sets.items()}
        return {"overall": plain(self.overall), "test_sets": test_sets, "samples": self.samples, "notes": self.notes}

    def tables(self) -> str:
        groups = [*self.test_sets.items(), *[("All test sets", self.overall)] * (len(self.test_sets) > 1)]
        return "\n\n".join(f"{name}: {scores[0].problems:,} problems\n{_table(scores)}" for name, scores in groups)

    def __str__(self) -> str:
        return "\n".join([self.tables(), "", *map(self._conclusion, self.overall[1:]), *self.notes])

    __repr__ = __str__

    def _scores(self, test_set: str | None) -> list[Score]:
        first, samples, scores = self._runs[0], self.samples, []
        keys = [key for key in (first.by_test_set[test_set] if test_set else first.questions) if key in self._shared]
        total = len(keys) * samples
        for name, run in zip(self._names, self._runs, strict=True):
            outcomes = [run.find(test_set, key) for key in keys]
            against_first: tuple[Any, ...] = ()
            if run is not first:
                before = (first.find(test_set, key).right(samples) for key in keys)
                gains = [outcome.right(samples) - right for outcome, right in zip(outcomes, before, strict=True)]
                won, lost = sum(gain > 0 for gain in gains), sum(gain < 0 for gain in gains)
                against_first = paired_estimate([gain / samples for gain in gains]), won, lost, paired_p_value(gains)
            accuracy = wilson_estimate(sum(outcome.right(samples) for outcome in outcomes) / total, len(keys))
            length = sum(sum(outcome.lengths[:samples]) for outcome in outcomes) / total
            truncated = sum(outcome.verdicts[:samples].count(Verdict.TRUNCATED) for outcome in outcomes) / total
            model = run.settings[outcomes[0].test_set].public_model
            scores.append(Score(name, model, len(keys), accuracy, length, truncated, *against_first))
        return scores

    def _answer(self, problem: Problem, outcome: Outcome, log: LogReader, right: bool) -> Answer:
        tree = log.history(outcome.problem_id).grow_tree(problem)
        number = [verdict is Verdict.RIGHT for verdict in outcome.verdicts].index(right)
        solution, answer = tree.leaves[number].text(), given_answer(problem, tree, number)
        return Answer(solution, answer, outcome.verdicts[number], outcome.right(self.samples))

    def _require_same_references(self) -> None:
        for name, run in zip(self._names[1:], self._runs[1:], strict=True):
            for test_set, found in self._runs[0].by_test_set.items():
                for key, old in found.items():
                    if key in self._shared and (new := run.find(test_set, key)).reference != old.reference:
                        raise InputError(
                            f"Row {old.row} of {test_set} has the reference {old.reference!r:.80} in {self._names[0]} "
                            f"and {new.reference!r:.80} in {name}. Grade both against the same references, with "
                            "`trl-search export --regrade --dataset_name`."
                        )

    def _notes(self) -> Iterator[str]:
        first = next(iter(self._runs[0].settings.values()))
        for name, run in zip(self._names, self._runs, strict=True):
            settings = next(iter(run.settings.values()))
            if left_out := len(run.questions) - len(self._shared):
                yield f"{left_out:,} problems of {name} are left out, because another run has not scored them."
            if settings.options["num_samples"] > self.samples:
                yield f"Of the {settings.options['num_samples']} samples in {name}, the first {self.samples} count."
            for option in _SAMPLING_OPTIONS:
                if (own := settings.options.get(option)) != (usual := first.options.get(option)):
                    yield f"`{option}` is {usual!r:.80} in {self._names[0]} and {own!r:.80} in {name}."
            if settings.rewards != first.rewards:
                yield f"{name} was graded by another reward than {self._names[0]}, or with another threshold."
            if ungraded := sum(run.questions[key].verdicts.count(Verdict.UNGRADED) for key in self._shared):
                yield f"The reward gave no verdict on {ungraded:,} samples of {name}, which count as not right."
            if trained_on := sum(each.trained_on or 0 for each in run.settings.values()):
                yield f"The model of {name} was trained on {trained_on:,} of its problems, so its score is too high."

    def _conclusion(self, score: Score) -> str:
        assert score.difference and score.p_value is not None
        if score.p_value >= 0.05:
            return f"The difference between {score.name} and {self._names[0]} could be chance."
        return f"{score.name} is {'better' if score.difference.mean > 0 else 'worse'} than {self._names[0]}."


def _names(folders: list[str]) -> list[str]:
    paths = [Path(folder).expanduser().resolve().parts for folder in folders]
    return [Path(*ending).as_posix() for ending in distinct_endings(paths)]


def _table(scores: list[Score]) -> str:
    rows = [["run", "accuracy (95% interval)", "tokens", "cut off", "difference in points", "won", "lost", "p"]]
    for score in scores:
        accuracy = "{:.1%} ({:.1%} to {:.1%})".format(*score.accuracy)
        rows.append([score.name, accuracy, f"{score.mean_length:,.0f}", f"{score.truncated:.0%}"])
        if score.difference:
            points = "{:+.1f} ({:+.1f} to {:+.1f})".format(*(100 * share for share in score.difference))
            rows[-1] += [points, f"{score.won:,}", f"{score.lost:,}", f"{score.p_value:.2g}"]
    return text_table(rows)
