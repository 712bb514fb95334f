"""Sampled solutions as training rows, and as a dataset to keep."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from datasets import Dataset, Features

from trl_search.answers.reference import reference_text
from trl_search.answers.thinking import opening_of
from trl_search.engines.templates import ChatTemplate, encode_text
from trl_search.errors import BadProblem
from trl_search.exports.shape import RowShape
from trl_search.packing.pack import IGNORE
from trl_search.problems.images import decode_image
from trl_search.problems.problem import Problem
from trl_search.problems.store import ProblemSet
from trl_search.trainers.adastar.collect import Example


class ExampleRows:
    """Rows are built from the problem alone, so no hint and no few-shot example can reach them."""

    def __init__(self, problems: ProblemSet, template: ChatTemplate, tokenizer: Any):
        self.problems, self.template, self.tokenizer = problems, template, tokenizer

    def training_row(self, example: Example) -> dict[str, Any]:
        """For TRL's collators: the very ids that were sampled or, with images, text for the processor."""
        problem, ending = self.problems[example.problem], example.ending or self.template.end_token
        prompt = self.template.prompt(problem.messages, problem.tools)
        if self.problems.has_images:
            completion = example.text.removeprefix(opening_of(prompt)) + ending
            return {"prompt": prompt, "completion": completion, "images": list(map(decode_image, problem.images))}
        prompt_ids = encode_text(self.tokenizer, prompt, templated=self.template.source is not None)
        ids = example.ids + self.tokenizer.encode(ending, add_special_tokens=False)[-1:]  # Without a leading space.
        return {"input_ids": prompt_ids + ids, "labels": [IGNORE] * len(prompt_ids) + ids}

    def save(self, examples: Sequence[Example], iteration: int, folder: Path) -> None:
        """Also removes this and later iterations of a run that went further before."""
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"iteration-{iteration:05}.parquet"
        for stale in folder.glob("iteration-?????.parquet"):
            if stale >= path:
                stale.unlink()
        pairs = [(self.problems[example.problem], example.text) for example in examples]
        dataset = self._dataset(pairs, self.problems.has_tools).add_column("iteration", [iteration] * len(pairs))
        dataset.to_parquet(path)

    def references(self, problems: ProblemSet) -> Dataset:
        """Each problem with its reference as the completion, for the evaluation loss."""
        pairs = []
        for problem in problems:
            with suppress(BadProblem):
                self.template.prompt(problem.messages, problem.tools)
                list(map(decode_image, problem.images))
                pairs.append((problem, reference_text(problem.answer)))
        return self._dataset(pairs, problems.has_tools)

    def _dataset(self, pairs: Sequence[tuple[Problem, str]], has_tools: bool) -> Dataset:
        shape = RowShape(self.template.source is None, self.problems.has_images, has_tools, self.template.kwargs)
        features = Features({"prompt": shape.prompt, "completion": shape.turns, **shape.common})
        rows = [shape.shared(problem) | {"completion": shape.reply(text)} for problem, text in pairs]
        return Dataset.from_list(rows, features)
