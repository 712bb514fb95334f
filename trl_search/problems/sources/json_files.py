"""The rows of a JSON or JSON Lines file."""

import json
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from trl_search.errors import BadProblem, InputError
from trl_search.problems.conversation import is_conversation
from trl_search.problems.names import context_rank, names_a_problem, names_a_reference
from trl_search.problems.sources.splits import Split
from trl_search.problems.sources.text_files import file_type, open_text


def read_json(path: Path, split: Split) -> Iterator[Any]:
    """The content decides between a row a line and one document: `Dataset.to_json` writes lines into `.json`."""
    with open_text(path) as file:
        if _has_a_row_a_line(list(islice(filter(str.strip, file), 2)), file_type(path)):
            file.seek(0)
            yield from (_parse_line(number, line) for number, line in enumerate(file, 1) if line.strip())
            return
        file.seek(0)
        try:
            document = json.load(file, object_pairs_hook=_without_lost_rows)
        except json.JSONDecodeError as error:
            raise InputError(f"Cannot read {path}, which is not valid JSON. {error}.") from error
        except InputError as error:
            raise InputError(f"Cannot read {path}: {error}.") from error
    yield from _rows_in(document, str(path), split)


def _has_a_row_a_line(first_lines: list[str], suffix: str) -> bool:
    first = "".join(first_lines[:1]).strip()
    if not first or suffix != ".json" and first != "{" and not first.startswith("["):
        return True
    return len(first_lines) > 1 and not isinstance(_parse_line(1, first), BadProblem)


def _parse_line(number: int, line: str) -> Any:
    try:
        return json.loads(line)
    except ValueError as error:
        return BadProblem(f"line {number} is not JSON ({getattr(error, 'msg', error)})")


def _without_lost_rows(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        for key, count in Counter(key for key, value in pairs if isinstance(value, dict)).items():
            if count > 1:
                raise InputError(f"{count} rows have the key {key!r}; give each its own")
    return fields


def _rows_in(document: Any, name: str, split: Split) -> list[Any]:
    """A list of rows, rows under a key such as `examples`, rows keyed by id, pandas' layouts, or a single row."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    if any(map(names_a_problem, document)) and (
        any(map(names_a_reference, document)) or not any(map(_holds_problems, document.values()))
    ):
        return _rows_of_columns(document) or [document]
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        return [dict(zip(document["columns"], cells, strict=False)) for cells in document["data"]]

    groups = {key: value for key, value in document.items() if _holds_problems(value)}
    if not groups and document and all(isinstance(value, dict) for value in document.values()):
        return _keyed_rows(document)
    groups = groups or {key: value for key, value in document.items() if _holds_objects(value)}
    if not groups:
        return [document]
    group = groups[split.choose(name, groups) if len(groups) > 1 else next(iter(groups))]
    # A passage or an instruction beside the rows belongs to each of them.
    shared = {key: value for key, value in document.items() if key not in groups and context_rank(key) is not None}
    rows = _keyed_rows(group) if isinstance(group, dict) else group
    return [shared | row if isinstance(row, dict) else row for row in rows]


def _holds_objects(value: Any) -> bool:
    if isinstance(value, dict):
        return bool(value) and all(isinstance(row, dict) for row in value.values())
    return isinstance(value, list) and any(isinstance(row, dict) for row in value) and not is_conversation(value)


def _holds_problems(value: Any) -> bool:
    if not _holds_objects(value):
        return False
    rows = value.values() if isinstance(value, dict) else value
    return any(isinstance(row, dict) and any(map(names_a_problem, row)) for row in rows)


def _keyed_rows(rows: dict[str, Any]) -> list[Any]:
    return [{"id": key} | row for key, row in rows.items()]


def _rows_of_columns(columns: dict[str, Any]) -> list[Any]:
    """`{"question": [...], "answer": [...]}`, or the same with an index, as `DataFrame.to_json` writes it."""
    first = next(iter(columns.values()))
    if all(isinstance(cells, dict) and cells.keys() == first.keys() for cells in columns.values()):
        return [{name: cells[key] for name, cells in columns.items()} for key in first]
    if all(
        isinstance(cells, list) and len(cells) == len(first) and not is_conversation(cells)
        for cells in columns.values()
    ):
        return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
    return []
