"""Sampled solutions as training rows, and as a dataset to keep."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

from datasets import Dataset, Features

from trl_search.answers.reference import reference_text
from trl_search.answers.thinking import opening_of
from trl_search.engines.templates import ChatTemplate, encode_text
from trl_search.errors import BadProblem, InputError
from trl_search.exports.shape import RowShape
from trl_search.messages import in_parts
from trl_search.packing.pack import IGNORE
from trl_search.problems.images import decode_image
from trl_search.problems.problem import Problem
from trl_search.problems.store import ProblemSet
from trl_search.trainers.adastar.collect import Example


def stand_in_rows(problems: ProblemSet, args: Any) -> Dataset:
    """A row that makes `SFTTrainer` choose the collator that the examples need."""
    if not args.assistant_only_loss:
        row: dict[str, Any] = {"prompt": "1", "completion": " 2"}
    elif problems.has_images:
        raise InputError("With images, leave out `assistant_only_loss`: only the solution carries loss as it is.")
    else:
        row = {"prompt": [{"role": "user", "content": "1"}], "completion": [{"role": "assistant", "content": "2"}]}
    if (args.dataset_kwargs or {}).get("skip_prepare_dataset"):
        row |= {"input_ids": [0, 0], "labels": [0, 0]}
    return Dataset.from_list([row | ({"images": []} if problems.has_images else {})])


def with_image_lists(given: Any, problems_have_images: bool) -> Any:
    """If the given rows or the problems have images, then every row of a batch needs a list of them."""
    first = next(iter(given))
    if "image" in first:
        return given.map(lambda row: {"images": [row["image"]] if row["image"] else []}, remove_columns="image")
    return given if "images" in first or not problems_have_images else given.map(lambda row: {"images": []})


class ExampleRows:
    """Rows are built from the problem alone, so no hint and no few-shot example can reach them.

    `like` is a given row with images. TRL's collator for those takes one format a batch, so the examples get that.
    """

    def __init__(self, problems: ProblemSet, template: ChatTemplate, tokenizer: Any, args: Any, like: Any = None):
        self.problems, self.template, self.tokenizer = problems, template, tokenizer
        self._args, self._like = args, like

    def typical_length(self, max_completion_length: int) -> float:
        """A guess at an example's tokens, before any has been sampled."""
        lengths = []
        for problem in islice(self.problems, 64):
            solution = len(self.tokenizer.encode(str(problem.answer)))
            lengths.append(len(self.tokenizer.encode(problem.text)) + max(solution, min(256, max_completion_length)))
        return fmean(lengths)

    def sequence(self, examples: Sequence[Example]) -> dict[str, Any]:
        """One row for TRL's collators: the very ids that were sampled or, with images, text for the processor."""
        if self.problems.has_images or self._like is not None:
            return self._with_images(*examples)
        rows = list(map(self._tokenized, examples))
        joined = {name: [token for row in rows for token in row[name]] for name in ("input_ids", "labels")}
        keeps_apart = self._args.packing and self._args.packing_strategy != "wrapped"
        return joined | ({"seq_lengths": [len(row["labels"]) for row in rows]} if keeps_apart else {})

    def _tokenized(self, example: Example) -> dict[str, list[int]]:
        problem, ending = self.problems[example.problem], example.ending or self.template.end_token
        prompt = self.template.prompt(problem.messages, problem.tools)
        prompt_ids = encode_text(self.tokenizer, prompt, templated=self.template.source is not None)
        ids = prompt_ids + example.ids + self.tokenizer.encode(ending, add_special_tokens=False)[-1:]  # No space.
        context = 0 if self._args.completion_only_loss is False else len(prompt_ids) + example.given
        return {"input_ids": ids, "labels": [IGNORE] * context + ids[context:]}

    def _with_images(self, example: Example) -> dict[str, Any]:
        problem, like = self.problems[example.problem], self._like or {"prompt": ""}
        row: dict[str, Any] = {"images": list(map(decode_image, problem.images))}
        if not isinstance(like.get("prompt"), str):
            question, reply = in_parts(problem.messages), in_parts([{"role": "assistant", "content": example.text}])
            return row | (
                {"prompt": question, "completion": reply} if "prompt" in like else {"messages": question + reply}
            )
        prompt = self.template.prompt(problem.messages, problem.tools)
        ending = example.ending or self.template.end_token
        solution = example.text.removeprefix(opening_of(prompt))
        given = self.tokenizer.decode(example.ids[: example.given])
        given = given if solution.startswith(given) else ""
        return row | {"prompt": prompt + given, "completion": solution.removeprefix(given) + ending}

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
