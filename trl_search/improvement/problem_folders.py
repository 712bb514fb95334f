"""The parts of a split, written as datasets for the stages to read."""

import shutil
from functools import cache
from pathlib import Path

from trl_search.exports.parquet import SplitWriter
from trl_search.exports.problem_rows import ProblemRows
from trl_search.files import PARTIAL
from trl_search.improvement.split import Split


class ProblemFolders:
    """`plain` is for a model with no chat template."""

    def __init__(self, folder: Path, split: Split, plain: bool):
        self._folder, self._parts = folder, split.parts
        # To make one reads all of a source, which a run that resumes has no need of.
        self._table_of = cache(lambda source: ProblemRows(source, split.rewards, plain))

    def path(self, name: str, instruction: str) -> str:
        """The folder of a part whose prompts have `instruction`. It is written if it is not there yet."""
        folder = self._folder / ("instructed" if instruction else "bare") / name
        if not folder.exists():
            self._write(name, instruction, folder)
        return str(folder)

    def _write(self, name: str, instruction: str, folder: Path) -> None:
        part, unfinished = self._parts[name], self._folder / PARTIAL
        table = self._table_of(part.source)
        shutil.rmtree(unfinished, ignore_errors=True)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with SplitWriter(self._folder, PARTIAL, "train" if name == "train" else "test", table.features) as writer:
            for row in table.rows(problem.with_instruction(instruction) for problem in part):
                writer.add(row)
        unfinished.rename(folder)
