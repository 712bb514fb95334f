"""Short names for several sources of problems, which can also be the names of folders."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from trl_search.errors import InputError
from trl_search.files import distinct_endings
from trl_search.problems.sources.text_files import file_type


def names_of(sources: Sequence[str | os.PathLike[str]]) -> list[str]:
    """`math/test.jsonl` is `test` or, beside `gsm8k/test.jsonl`, `math-test`. Raises `InputError` if two are alike."""
    endings = distinct_endings([_parts(Path(source).expanduser()) for source in sources])
    names = [re.sub(r"[^\w.]+", "-", "-".join(ending)).strip("-.") for ending in endings]
    require_folder_names(names)
    return names


def require_folder_names(names: Sequence[object]) -> None:
    if not names:
        raise InputError("There is no test set to evaluate on.")
    for name in names:
        if not isinstance(name, str) or not re.fullmatch(r"\w([\w. -]*[\w-])?", name):
            raise InputError(f"A test set's name is also its folder's, so use letters, digits and -, not {name!r}.")
    name, times = Counter(str(name).casefold() for name in names).most_common(1)[0]
    if times > 1:
        raise InputError(f"Two test sets would both be called {name!r}. Rename one, or leave it out.")


def _parts(path: Path) -> tuple[str, ...]:
    if path.is_file():
        return *path.parent.resolve().parts, path.name[: path.name.lower().rindex(file_type(path))]
    return path.resolve().parts if path.exists() else path.parts
