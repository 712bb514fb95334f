"""How an evaluation did on each problem, read so that it can be paired with another."""

import os
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from trl_search.errors import InputError
from trl_search.record.log import LogReader
from trl_search.record.test_sets import evaluation_records
from trl_search.search.tree import Verdict


@dataclass(frozen=True, slots=True)
class Outcome:
    """One problem's samples, in order."""

    test_set: str
    problem_id: str
    row: int
    reference: str | None
    verdicts: list[Verdict]
    lengths: list[int]

    def right(self, samples: int) -> int:
        return self.verdicts[:samples].count(Verdict.RIGHT)


class Outcomes:
    """The problems that have all their samples, by test set and then by question.

    A question leaves out the run's `instruction` and `system_prompt`, so that two ways of asking can be compared.
    """

    def __init__(self, run: Any):
        self.folder = os.fspath(getattr(run, "path", run))
        self.records = evaluation_records(self.folder)
        for record in self.records.values():
            record.make_readable()
        self.settings = {name: record.read_settings() for name, record in self.records.items()}
        self.by_test_set = {name: self._read(name) for name in self.records}
        self.questions = {key: each for found in reversed(self.by_test_set.values()) for key, each in found.items()}
        """Of all test sets together. A question that several have counts once, as in the first."""
        if not self.questions:
            raise InputError(f"No problem in {self.folder} has all its samples. Run its `eval` again to finish it.")

    def find(self, test_set: str | None, question: str) -> Outcome:
        """From the test set of that name if it has the question, and otherwise from any."""
        return self.by_test_set.get(test_set or "", {}).get(question) or self.questions[question]

    def _read(self, name: str) -> dict[str, Outcome]:
        record, settings, outcomes = self.records[name], self.settings[name], {}
        options, numbers = settings.options, range(settings.options["num_samples"])
        with closing(LogReader(record.log_folder(settings))) as log:
            for problem in record.problems(settings):
                rollouts = {} if problem.skipped else log.history(problem.id).rollouts
                if all(number in rollouts for number in numbers):
                    verdicts = [rollouts[number].verdict for number in numbers]
                    lengths = [rollouts[number].generated_tokens for number in numbers]
                    question = problem.question_id(options["instruction"], options["system_prompt"])
                    outcomes[question] = Outcome(name, problem.id, problem.row, problem.bare_answer, verdicts, lengths)
        return outcomes
