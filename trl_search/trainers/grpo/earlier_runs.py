"""What earlier runs of `filter` and `build` know about the rows of a GRPO dataset."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from datasets import Dataset

from trl_search.errors import InputError
from trl_search.messages import from_plain_text, last_text
from trl_search.record.record import Record
from trl_search.search.tree import Tree, Verdict

logger = logging.getLogger(__name__)


class Known(NamedTuple):
    wins: int
    losses: int
    solution: str | None
    """The shortest right one."""


def read_runs(folders: Sequence[str], dataset: Dataset) -> Iterator[tuple[int, Known]]:
    """A row is found by its `problem_id` or else by its question, unless several of the run's problems ask that."""
    for folder in folders:
        record = Record(folder)
        record.make_readable()
        settings = record.read_settings()
        instruction = f"\n\n{settings.options['instruction']}"
        by_id: dict[str, Known] = {}
        by_question: dict[str, list[Known]] = defaultdict(list)
        for problem, tree, _ in record.trees(settings):
            if tree.rollouts:
                by_id[problem.id] = _known(tree, forks_are_fair=settings.kind == "filter")
                by_question[problem.text.removesuffix(instruction)].append(by_id[problem.id])

        found = 0
        columns = [name for name in ("problem_id", "prompt") if name in dataset.column_names]
        for number, row in enumerate(dataset.select_columns(columns)):
            prompt = row["prompt"]
            question = last_text(isinstance(prompt, str) and from_plain_text(prompt) or prompt)
            alike = by_question.get(question.removesuffix(instruction), [])
            if known := by_id.get(row.get("problem_id")) or (alike[0] if len(alike) == 1 else None):
                found += 1
                yield number, known
        if not found:
            raise InputError(f"The run in {folder} has searched none of the prompts of the training dataset.")
        logger.info("The run in %s has searched %d of the %d prompts.", folder, found, len(dataset))


def _known(tree: Tree, forks_are_fair: bool) -> Known:
    """A build forks from steps that have led to a right answer, so its forks overstate the pass rate."""
    verdicts = [rollout.verdict for rollout in tree.rollouts.values() if forks_are_fair or not rollout.depth]
    shortest = min(tree.solutions, key=lambda leaf: leaf.length, default=None)
    return Known(verdicts.count(Verdict.RIGHT), verdicts.count(Verdict.WRONG), shortest.text() if shortest else None)
