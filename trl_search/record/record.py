"""The `record` folder of a run: its settings, its problems and its log. All else is derived from these."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from trl_search.errors import InputError
from trl_search.files import PARTIAL, lock_folder, write_text
from trl_search.problems.problem import Problem
from trl_search.problems.store import ProblemStore
from trl_search.record import format_1
from trl_search.record.log import History, LogReader
from trl_search.record.settings import FORMAT, Settings
from trl_search.search.tree import Tree


class Record:
    def __init__(self, run_folder: str | os.PathLike[str]):
        self.run_folder = Path(run_folder).expanduser()
        self.folder = self.run_folder / "record"

    def exists(self) -> bool:
        return (self.folder / "run.json").exists()

    def read_settings(self) -> Settings:
        """In the current format. The rest of an older record is migrated when it is first locked."""
        stored = self._stored_settings()
        return format_1.settings(stored) if stored["format"] == 1 else Settings(**stored)

    def write_settings(self, settings: Settings) -> None:
        write_text(self.folder / "run.json", json.dumps(asdict(settings), indent=2) + "\n")

    def log_folder(self, settings: Settings) -> Path:
        return self.folder / f"grading-{settings.grading}"

    def problems(self, settings: Settings) -> ProblemStore:
        return ProblemStore(self.log_folder(settings) / "problems.jsonl", self.folder / "blobs")

    def trees(self, settings: Settings) -> Iterator[tuple[Problem, Tree, History]]:
        """Every row of the input, in order, with what was found for it."""
        rules = settings.row_rules()
        with closing(LogReader(self.log_folder(settings))) as log:
            for problem in self.problems(settings):
                history = History() if problem.skipped else log.history(problem.id)
                yield problem, history.grow_tree(problem, rules), history

    def make_readable(self) -> None:
        """Migrate an older record. A current one is not locked, so it can be read while a job writes it."""
        if self._stored_settings()["format"] < FORMAT:
            with self.locked():
                pass

    def require_usable(self) -> None:
        """The folder must hold a run, nothing, or only what a run wrote before it had settings."""
        if not self.exists():
            foreign = [path for path in self.run_folder.glob("[!.]*") if path != self.folder] + [
                path
                for path in self.folder.glob("*")
                if path.name not in ("lock", "blobs", "grading-0") and not path.name.endswith(PARTIAL)
            ]
            require_empty(self.run_folder, foreign)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Held by one job at a time."""
        self.require_usable()
        with lock_folder(self.run_folder, self.folder / "lock"):
            self._migrate()
            yield

    @contextmanager
    def next_grading(self, settings: Settings) -> Iterator[Settings]:
        """Gives the settings of a new, empty folder for the problems and the log, and switches to it at the end.

        So after an error or a kill, the record is as it was.
        """
        new = replace(settings, grading=settings.grading + 1)
        shutil.rmtree(self.log_folder(new), ignore_errors=True)
        self.log_folder(new).mkdir()
        try:
            yield new
            self.write_settings(new)
        finally:
            current = f"grading-{self._stored_settings()['grading']}"
            for folder in self.folder.glob("grading-*"):
                if folder.name != current:
                    shutil.rmtree(folder)

    def _stored_settings(self) -> dict[str, Any]:
        if not self.exists():
            raise InputError(f"{self.run_folder} is not the folder of a run: it has no record/run.json.")
        stored = json.loads((self.folder / "run.json").read_text(encoding="utf-8"))
        if stored["format"] > FORMAT:
            raise InputError(f"{self.run_folder} was written by a newer trl-search. Upgrade to open it.")
        return stored

    def _migrate(self) -> None:
        if self.exists() and self._stored_settings()["format"] == 1:
            old = self.read_settings()
            with self.next_grading(old) as new:
                format_1.migrate(self.problems(old), self.problems(new), new)


def require_empty(folder: Path, content: Iterable[Path]) -> None:
    """Refuse `folder` as an `output_dir` if it is a file, or if there is any of this `content`."""
    if folder.is_file():
        raise InputError(f"`output_dir` must be a folder, and {folder} is a file.")
    if path := next(iter(content), None):
        raise InputError(f"{folder} already holds {path.name}. Use a new or empty `output_dir`.")
