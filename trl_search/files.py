"""Writing files safely, and naming them in public."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO

from filelock import FileLock, Timeout

from trl_search.errors import InputError

PARTIAL = ".partial"


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A kill at any moment leaves the old version or the new."""
    partial = path.with_name(f".{path.name}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def lock_folder(folder: Path, lock_file: Path) -> AbstractContextManager[object]:
    """Keep other jobs out of `folder`. The operating system releases the lock when this job dies."""
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(lock_file).acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another job is working in {folder}. Wait for it, or use another folder.") from None


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="replace"))


def is_hub_id(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", name))


def public_name(name: str) -> str:
    """A Hub id as it is, and of a path, on this machine or on a server's, only the last part."""
    if name and (path := Path(name).expanduser()).exists():
        return path.resolve().name
    return name if is_hub_id(name.partition(":")[0]) else re.split(r"[/\\]", name.rstrip("/\\"))[-1]


def distinct_endings(paths: Sequence[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """As many of the last parts of each path as it takes to tell the paths apart."""
    length = 1
    while len({path[-length:] for path in paths}) < len(set(paths)):
        length += 1
    return [path[-length:] for path in paths]
