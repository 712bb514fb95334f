"""Rows from wherever users keep them. Files are read so that every value stays as it was typed."""

import csv
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trl_search.errors import BadProblem, InputError
from trl_search.problems.images import embed_images

Row = dict[str, Any] | BadProblem
UNNAMED = "the dataset"
_FILE_TYPES = ".jsonl, .json, .csv, .tsv or .parquet"


@dataclass
class Rows:
    items: Iterable[Row]
    name: str = UNNAMED
    folder: Path = Path()
    """What relative image paths start from."""
    features: Any = None
    """The columns' types, if the source declares them."""

    @property
    def public_name(self) -> str | None:
        """The Hub id, or of a file or folder just its last part."""
        path = Path(self.name).expanduser()
        return None if self.name == UNNAMED else path.resolve().name if path.exists() else self.name


def open_rows(
    source: Any,
    config: str | None = None,
    split: str | None = None,
    streaming: bool = False,
    usual_split: str = "train",
) -> Rows:
    """`source` is a file, a folder, a Hub id, anything from `datasets`, a data frame or an iterable of mappings."""
    if isinstance(source, Rows):
        return source
    if not isinstance(source, str | os.PathLike):
        return _from_object(source, UNNAMED, split, usual_split)

    name, path = os.fspath(source), Path(source).expanduser()
    path = next((file for file in sorted(path.glob("metadata.*")) if file.suffix in _READERS), path)
    if path.is_file() and path.suffix.lower() in _READERS:
        return Rows(_read_text(path), name, path.parent)
    if path.is_file() and path.suffix.lower() != ".parquet":
        raise InputError(f"Cannot read {name}: a file of problems is {_FILE_TYPES}.")
    if not path.exists() and (path.suffix.lower() in (*_READERS, ".parquet") or name.startswith(("/", ".", "~"))):
        raise InputError(f"There is no file or folder {name}.")

    import datasets

    try:
        if path.is_file():
            dataset = datasets.IterableDataset.from_parquet(str(path))
        elif any((path / marker).exists() for marker in ("state.json", "dataset_dict.json")):
            dataset = datasets.load_from_disk(path)
        else:
            dataset = datasets.load_dataset(str(path) if path.exists() else name, config, streaming=streaming)
    except (OSError, ValueError, datasets.exceptions.DatasetsError) as error:
        raise InputError(f"Cannot load {name} as a file, a folder or a dataset on the Hub: {error}") from error
    rows = _from_object(dataset, name, split, usual_split)
    rows.folder = path.parent if path.is_file() else path
    return rows


def _from_object(source: Any, name: str, split: str | None, usual_split: str) -> Rows:
    if isinstance(source, Mapping):
        split = split or (next(iter(source)) if len(source) == 1 else usual_split)
        if split not in source:
            raise InputError(f"{name} has no split {split!r}. Choose one of: {', '.join(source)}.")
        source = source[split]
    if hasattr(source, "to_dict") and hasattr(source, "iloc"):
        return Rows(source.astype(object).where(source.notna(), None).to_dict("records"), name)
    if (features := getattr(source, "features", None)) is not None:
        source = source.with_format(None)
        images = [column for column, feature in features.items() if _undecoded(feature) != feature]
        for column in images:
            source = source.cast_column(column, _undecoded(features[column]))
        source = (row | {column: embed_images(row[column]) for column in images} for row in source)
    return Rows(map(_checked, source), name, features=features)


def _undecoded(feature: Any) -> Any:
    """The same type, with images left as files: they are decoded only when their problem starts."""
    import datasets

    if isinstance(feature, datasets.List):
        return datasets.List(_undecoded(feature.feature), feature.length)
    return datasets.Image(decode=False) if isinstance(feature, datasets.Image) else feature


def _checked(row: Any) -> Row:
    return dict(row) if isinstance(row, Mapping) else BadProblem("it is not an object with named fields")


def _read_text(path: Path) -> Iterator[Row]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            yield from _READERS[path.suffix.lower()](file)
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from error
    except (csv.Error, json.JSONDecodeError) as error:
        raise InputError(f"Cannot read {path}: {error}.") from error


def _json_lines(file: Any) -> Iterator[Row]:
    for number, line in enumerate(file, 1):
        if line.strip():
            try:
                yield _checked(json.loads(line))
            except ValueError as error:
                yield BadProblem(f"line {number} is not JSON ({getattr(error, 'msg', error)})")


def _json(file: Any) -> Iterator[Row]:
    """A list of rows, or a row a line, which is what `Dataset.to_json` writes."""
    is_list = file.read(4096).lstrip().startswith("[")
    file.seek(0)
    return map(_checked, json.load(file)) if is_list else _json_lines(file)


def _table(file: Any) -> Iterator[Row]:
    csv.field_size_limit(2**31 - 1)
    first = next((line.rstrip("\r\n") for line in file if line.strip(" \t\r\n,;")), "")
    file.seek(0)
    sniffer = csv.Sniffer()
    sniffer.preferred = ["\t", ";", ","]  # A column's name may well hold a comma.
    has_columns = any(separator in first for separator in sniffer.preferred)
    lines = csv.reader(file, delimiter=sniffer.sniff(first, "\t;,").delimiter if has_columns else ",", strict=True)
    filled = (cells for cells in lines if any(map(str.strip, cells)))
    header = next(filled, [])
    while header and not header[-1].strip():
        header.pop()
    if repeated := {name for name in header if name.strip() and header.count(name) > 1}:
        raise csv.Error(f"it has two columns named {repeated.pop()!r}")
    for cells in filled:
        if any(cells[len(header) :]):
            yield BadProblem(
                f"line {lines.line_num} has more cells than the header, {', '.join(header)[:60]!r}; delete any lines "
                "above the real header, and put text with a separator in quotes"
            )
        else:
            yield {name: cell.replace("\r\n", "\n") for name, cell in zip(header, cells, strict=False) if name.strip()}


_READERS = {".jsonl": _json_lines, ".ndjson": _json_lines, ".json": _json, ".csv": _table, ".tsv": _table}
