"""The `record` folder of a run: its settings, its problems and its log. All else is derived from these."""

import json
import os
import shutil
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from trl_search.errors import InputError
from trl_search.files import PARTIAL, replacing, write_text
from trl_search.problems.problem import Problem
from trl_search.problems.store import ProblemStore
from trl_search.record.log import History, LogReader
from trl_search.search.tree import Tree

FORMAT = 1


@dataclass
class Settings:
    """The content of `run.json`. It never holds a key or a server's address."""

    kind: str
    options: dict[str, Any]
    """The run's config."""
    experiment: dict[str, Any]
    """What else must not change: the weights, the chat template, the reward, and so on."""
    model: str
    """As it was given, for the commands that are printed."""
    public_model: str
    exported: dict[str, Any] = field(default_factory=dict)
    """Options that `export` has changed since."""
    dataset: str | None = None
    """The source's Hub id or file name."""
    row_format: str = "conversational"
    """Or `plain` for a base model, or `rendered` where the template would mangle conversations."""
    special_tokens: dict[str, str] = field(default_factory=dict)
    features: dict[str, Any] | None = None
    image_column: str | None = None
    has_images: bool = False
    grading: int = 0
    """Which folder holds the problems and the log. Regrading fills the next, and then switches over."""
    format: int = FORMAT


def grow_tree(problem: Problem, history: History) -> Tree:
    tree = problem.new_tree()
    for number in sorted(history.rollouts):
        tree.add(history.rollouts[number])
    return tree


class Record:
    def __init__(self, run_folder: str | os.PathLike[str]):
        self.run_folder = Path(run_folder).expanduser()
        self.folder = self.run_folder / "record"

    def exists(self) -> bool:
        return (self.folder / "run.json").exists()

    def read_settings(self) -> Settings:
        if not self.exists():
            raise InputError(f"{self.run_folder} is not the folder of a run: it has no record/run.json.")
        stored = json.loads((self.folder / "run.json").read_text(encoding="utf-8"))
        if stored["format"] > FORMAT:
            raise InputError(f"{self.run_folder} was written by a newer trl-search. Upgrade to open it.")
        return Settings(**stored)

    def write_settings(self, settings: Settings) -> None:
        write_text(self.folder / "run.json", json.dumps(asdict(settings), indent=2) + "\n")

    def log_folder(self, settings: Settings) -> Path:
        return self.folder / f"grading-{settings.grading}"

    def problems(self, settings: Settings) -> ProblemStore:
        return ProblemStore(self.log_folder(settings) / "problems.jsonl", self.folder / "blobs")

    def trees(self, settings: Settings) -> Iterator[tuple[Problem, Tree, History]]:
        """Every row of the input, in order, with what was found for it."""
        with closing(LogReader(self.log_folder(settings))) as log:
            for problem in self.problems(settings):
                history = History() if problem.skipped else log.history(problem.id)
                yield problem, grow_tree(problem, history), history

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Held by one job at a time. The operating system releases it when the job dies."""
        if not self.exists():
            self._require_unused()
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.folder / "lock", blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(
                f"Another job is working in {self.run_folder}. Wait for it, or use another folder."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def store_problems(self, problems: Iterable[Problem], settings: Settings, earlier: Settings | None) -> int:
        """Replace the stored problems, and return how many can be searched.

        Problems may be added or reordered, but one that has rollouts must still be there and, unless `settings`
        start a new grading, must have the same reference.
        """
        store, usable = self.problems(settings), 0
        store.path.parent.mkdir(exist_ok=True)
        with replacing(store.path) as file, closing(sqlite3.connect("")) as index:
            index.execute("CREATE TABLE problems (id TEXT PRIMARY KEY, row INTEGER, answer TEXT) WITHOUT ROWID")
            for problem in problems:
                file.write(store.encode(problem))
                settings.has_images |= bool(problem.images)
                usable += not problem.skipped
                if earlier and not problem.skipped:
                    index.execute(
                        "INSERT INTO problems VALUES (?, ?, ?)", (problem.id, problem.row, problem.bare_answer)
                    )
            if earlier:
                self._require_searched_problems(index, earlier, same_answers=earlier.grading == settings.grading)
        return usable

    def remove_other_gradings(self, settings: Settings) -> None:
        for folder in self.folder.glob("grading-*"):
            if folder != self.log_folder(settings):
                shutil.rmtree(folder)

    def _require_searched_problems(self, index: sqlite3.Connection, earlier: Settings, same_answers: bool) -> None:
        with closing(LogReader(self.log_folder(earlier))) as log:
            for old in self.problems(earlier):
                if old.skipped or not log.has_rollouts(old.id):
                    continue
                new = index.execute("SELECT row, answer FROM problems WHERE id = ?", [old.id]).fetchone()
                if new is None:
                    raise InputError(
                        f"{self.run_folder} holds rollouts for row {old.row} ({old.text[:60]!r}), which has changed "
                        "or is no longer among the problems. Restore it, or use another `output_dir`."
                    )
                if same_answers and new[1] != old.bare_answer:
                    raise InputError(
                        f"The reference of row {new[0]} was {old.bare_answer!r} and is now {new[1]!r}. Judge the "
                        "stored rollouts again first, with `trl-search export RUN --regrade --dataset_name ...`."
                    )

    def _require_unused(self) -> None:
        """A folder is free if it is empty, or holds only what a run wrote before it had settings."""
        if self.run_folder.is_file():
            raise InputError(f"`output_dir` must be a folder, and {self.run_folder} is a file.")
        foreign = [path for path in self.run_folder.glob("[!.]*") if path != self.folder] + [
            path
            for path in self.folder.glob("*")
            if path.name not in ("lock", "blobs", "grading-0") and not path.name.endswith(PARTIAL)
        ]
        if foreign:
            raise InputError(f"{self.run_folder} already holds {foreign[0].name}. Use a new or empty `output_dir`.")
