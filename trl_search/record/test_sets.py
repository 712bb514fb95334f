"""An evaluation on several test sets: a folder with a run for each, and a file that lists them."""

import json
import os
from pathlib import Path

from trl_search.errors import InputError
from trl_search.record.record import Record

FILE = "test_sets.json"


def read_test_sets(folder: Path) -> list[str]:
    """The names of its test sets, which are also their folders. Empty if `folder` is not such an evaluation."""
    return json.loads((folder / FILE).read_text(encoding="utf-8"))["test_sets"] if (folder / FILE).is_file() else []


def evaluation_records(folder: str | os.PathLike[str]) -> dict[str, Record]:
    """By the name of their test set, whether `folder` holds one or several."""
    record = Record(folder)
    if names := read_test_sets(record.run_folder):
        return {name: Record(record.run_folder / name) for name in names}
    settings = record.read_settings()
    if settings.kind != "eval":
        raise InputError(f"{record.run_folder} holds a `{settings.kind}` run, and not an evaluation.")
    return {settings.dataset or "problems": record}
