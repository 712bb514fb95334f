"""Sampled solutions as training rows, and as a dataset to keep."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from datasets import Dataset, Features

from trl_search.answers.reference import reference_text
from trl_search.errors import BadProblem
from trl_search.exports.shape import RowShape
from trl_search.packing.pack import IGNORE
from trl_search.problems.images import decode_image
from trl_search.problems.messages import plain_text
from trl_search.problems.problem import Problem
from trl_search.sampling.prompts import Prompter, opening_of
from trl_search.trainers.adastar.collect import Example
from trl_search.trainers.problem_set import ProblemSet
from trl_search.trainers.turns import frame_turn


class ExampleRows:
    """Rows are built from the problem alone, so no hint and no few-shot example can reach them."""

    def __init__(self, problems: ProblemSet, prompter: Prompter):
        self.problems, self.prompter = problems, prompter
        question: Any = "" if prompter.is_plain else [{"role": "user", "content": "Question?"}]
        _, self.end_of_turn = frame_turn(prompter.processor, question, "", **prompter.template_kwargs)
        self.end_ids = prompter.tokenizer.encode(self.end_of_turn, add_special_tokens=False)

    def training_row(self, example: Example) -> dict[str, Any]:
        """For TRL's collators: the very ids that were sampled or, with images, text for the processor."""
        problem = self.problems[example.problem]
        if self.problems.has_images:
            prompt = self.prompter.render(problem.messages)
            completion = example.text.removeprefix(opening_of(prompt)) + self.end_of_turn
            return {"prompt": prompt, "completion": completion, "images": list(map(decode_image, problem.images))}
        prompt_ids, ids = self.prompter.encode(problem.messages).ids, example.ids + self.end_ids
        return {"input_ids": prompt_ids + ids, "labels": [IGNORE] * len(prompt_ids) + ids}

    def save(self, examples: Sequence[Example], iteration: int, folder: Path) -> None:
        """Also removes this and later iterations of a run that went further before."""
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"iteration-{iteration:05}.parquet"
        for stale in folder.glob("iteration-?????.parquet"):
            if stale >= path:
                stale.unlink()
        pairs = [(self.problems[example.problem], example.text) for example in examples]
        dataset = self.dataset(pairs, self.problems.has_images).add_column("iteration", [iteration] * len(pairs))
        dataset.to_parquet(path)

    def references(self, problems: ProblemSet) -> Dataset:
        """Each problem with its reference as the completion, for the evaluation loss."""
        pairs = []
        for problem in problems:
            with suppress(BadProblem):
                self.prompter.prompt(problem)
                pairs.append((problem, reference_text(problem.answer)))
        return self.dataset(pairs, self.problems.has_images)

    def dataset(self, pairs: Sequence[tuple[Problem, str]], with_images: bool) -> Dataset:
        shape = RowShape(plain_text if self.prompter.is_plain else None, with_images, self.prompter.template_kwargs)
        features = Features({"prompt": shape.turns, "completion": shape.turns, **shape.common})
        rows = [shape.shared(problem) | {"completion": shape.reply(text)} for problem, text in pairs]
        return Dataset.from_list(rows, features)
