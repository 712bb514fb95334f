"""An evaluation on several test sets: a folder with a run for each, and a file that lists them."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from trl_search.errors import InputError
from trl_search.files import write_text
from trl_search.record.record import Record, require_empty

FILE = "test_sets.json"


def read_test_sets(folder: Path) -> list[str]:
    """The names of its test sets, which are also their folders. Empty if `folder` is not such an evaluation."""
    return json.loads((folder / FILE).read_text(encoding="utf-8"))["test_sets"] if (folder / FILE).is_file() else []


def claim_folder(folder: Path) -> None:
    """Make a new or empty folder one for several test sets, unless it is that already."""
    if not (folder / FILE).is_file():
        require_empty(folder, folder.glob("[!.]*"))
        folder.mkdir(parents=True, exist_ok=True)
        write_test_sets(folder, [])


def write_test_sets(folder: Path, names: Iterable[str]) -> None:
    """Those of the latest evaluation alone: the others in the folder may be another model's."""
    write_text(folder / FILE, json.dumps({"test_sets": list(names)}) + "\n")


def evaluation_records(folder: str | os.PathLike[str]) -> dict[str, Record]:
    """By the name of their test set, whether `folder` holds one or several."""
    record = Record(folder)
    if names := read_test_sets(record.run_folder):
        return {name: Record(record.run_folder / name) for name in names}
    settings = record.read_settings()
    if settings.kind != "eval":
        raise InputError(f"{record.run_folder} holds a `{settings.kind}` run, and not an evaluation.")
    return {settings.dataset or "problems": record}
