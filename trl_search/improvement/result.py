"""What `improve` has found, and how it says so."""

import json
import logging
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from trl_search.builder.run import SearchRun
from trl_search.exports.comparison import Comparison, compare
from trl_search.exports.significance import Estimate
from trl_search.exports.text_table import text_table

logger = logging.getLogger(__name__)

START = "start"
SIGNIFICANCE = 0.05


@dataclass
class Candidate:
    """The model after a stage, and its run on the validation problems."""

    name: str
    model: str
    validation: SearchRun

    @property
    def score(self) -> Estimate:
        return Estimate(**self.validation.stats["scores"]["accuracy"])

    @property
    def accuracy(self) -> float:
        return self.score.mean

    @property
    def mean_length(self) -> float:
        return self.validation.stats["mean_length"]

    def history(self, metric: str) -> list[tuple[int, float]]:
        """A metric at each step of the training that made it."""
        entries = json.loads(Path(self.model, "trainer_state.json").read_bytes())["log_history"]
        return [(entry["step"], entry[metric]) for entry in entries if metric in entry]


@dataclass
class PromptTrial:
    """The start's accuracy on the validation problems, with the usual instruction and without it."""

    instructed: float
    bare: float

    @property
    def bare_wins(self) -> bool:
        return self.bare > self.instructed

    def __str__(self) -> str:
        return (
            f"In validation, the start solves {self.instructed:.1%} with the usual instruction and {self.bare:.1%} "
            f"without it, so the questions are asked {'without' if self.bare_wins else 'with'} it."
        )


@dataclass
class Improvement:
    """What `improve` returns. Printing it gives the summary.

    Attributes:
        path (`Path`): The folder, with `model/`, `report.html` and `result.json`.
        candidates (`list[Candidate]`): The start and each trained stage, in order.
        searches (`list[SearchRun]`): The runs of `filter` and `build`, with their datasets.
        instruction (`str`): What was added to the questions, in training and in the test. Empty if nothing was.
    """

    path: Path
    start: str
    dataset: str | None
    problems: dict[str, int]
    candidates: list[Candidate] = field(default_factory=list)
    searches: list[SearchRun] = field(default_factory=list)
    tests: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    instruction: str = ""
    prompt_trial: PromptTrial | None = None
    max_completion_length: int = 0
    seconds: float = 0.0

    @property
    def model_dir(self) -> Path:
        return self.path / "model"

    @property
    def kept(self) -> Candidate:
        """The best on the validation problems. Of equals, the earliest."""
        return max(self.candidates, key=lambda candidate: candidate.accuracy)

    @cached_property
    def comparison(self) -> Comparison | None:
        """The start and the final model on the test problems. `None` if the start was kept."""
        return compare(*self.tests) if len(self.tests) == 2 else None

    @property
    def is_better(self) -> bool:
        """Whether the test shows a gain that chance does not explain."""
        score: Any = self.comparison and self.comparison.overall[1]
        return bool(score) and score.difference.mean > 0 and score.p_value < SIGNIFICANCE

    @property
    def verdict(self) -> str:
        if self.comparison is None:
            return "No stage beat the start on the validation problems, so the model is the start, unchanged."
        before, after = self.comparison.overall
        assert after.difference and after.p_value is not None
        facts = (
            f"it solves {after.accuracy.mean:.1%} of {after.problems:,} test problems, against the start's "
            f"{before.accuracy.mean:.1%} (p = {after.p_value:.2g})"
        )
        if self.is_better:
            return f"The model is better than the start: {facts}."
        if after.p_value < SIGNIFICANCE:
            return f"The model is worse than the start, although it led in validation: {facts}."
        return f"The test does not show that the model is better: {facts}, and chance could explain that."

    @property
    def generated_tokens(self) -> int:
        return sum(run.stats["generated_tokens"] for run in self.searches)

    def note(self, text: str) -> None:
        logger.warning(text)
        self.notes.append(text)

    def as_dict(self) -> dict[str, Any]:
        """The figures, ready for JSON."""
        return {
            "start": self.start,
            "kept": self.kept.name,
            "is_better": self.is_better,
            "verdict": self.verdict,
            "problems": self.problems,
            "instruction": self.instruction,
            "prompt_trial": self.prompt_trial and asdict(self.prompt_trial),
            "validation": {candidate.name: candidate.score._asdict() for candidate in self.candidates},
            "test": self.comparison and self.comparison.as_dict(),
            "max_completion_length": self.max_completion_length,
            "search_tokens": self.generated_tokens,
            "seconds": round(self.seconds),
            "notes": self.notes,
        }

    def __str__(self) -> str:
        rows = [["stage", "accuracy", "tokens", ""]]
        rows += [
            [each.name, f"{each.accuracy:.1%}", f"{each.mean_length:,.0f}", "kept" * (each is self.kept)]
            for each in self.candidates
        ]
        parts = [str(self.prompt_trial)] if self.prompt_trial else []
        parts += [f"Validation: {self.problems['validation']:,} problems\n{text_table(rows)}"]
        parts += [self.comparison.tables()] if self.comparison else []
        ending = (
            f"Wrote {self.model_dir} and {self.path / 'report.html'}. The stages took {self.seconds / 60:.0f} min."
        )
        notes = [*self.notes, *(self.comparison.notes if self.comparison else ())]
        return "\n\n".join([*parts, "\n".join([*notes, self.verdict, ending])])

    __repr__ = __str__
