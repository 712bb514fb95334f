"""Rows from wherever users keep them. Files are read so that every value stays as it was typed."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from trl_search.errors import BadProblem, InputError
from trl_search.problems.images import embed_images
from trl_search.problems.sources.json_files import read_json
from trl_search.problems.sources.replay import Recorded, Reopened
from trl_search.problems.sources.splits import Split
from trl_search.problems.sources.tables import Sheet, TextTable
from trl_search.problems.sources.text_files import file_type

Row = dict[str, Any] | BadProblem
UNNAMED = "the dataset"
JSON_TYPES = (".jsonl", ".json", ".ndjson")
_TEXT_TABLES, _SHEETS = (".csv", ".tsv"), (".xlsx", ".xlsm", ".xls", ".ods")
_FILE_TYPES = (*JSON_TYPES, *_TEXT_TABLES, *_SHEETS, ".parquet")
_NOT_DATA = {"config.json", "dataset_info.json", "dataset_infos.json"}


@dataclass
class Rows:
    items: Iterable[Row]
    name: str = UNNAMED
    folder: Path = Path()
    """What relative image paths start from."""
    features: Any = None
    """The columns' types, if the source declares them."""
    separators: frozenset[str] = frozenset()
    """Those of the tables that the rows come from. A spreadsheet's is empty."""
    dataset: Any = None
    """The `Dataset` or `IterableDataset` that the rows are those of, if any."""

    @property
    def public_name(self) -> str | None:
        """The Hub id, or of a file or folder just its last part."""
        path = Path(self.name).expanduser()
        return None if self.name == UNNAMED else path.resolve().name if path.exists() else self.name

    def repeatable(self) -> Iterable[Row]:
        """The items, to go through more than once."""
        return self.items if isinstance(self.items, Reopened | Recorded | Sequence) else Recorded(self.items)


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
    wanted = Split(split, usual_split)
    if not isinstance(source, str | os.PathLike):
        return _from_object(source, UNNAMED, wanted)

    name, path = os.fspath(source), Path(source).expanduser()
    if path.is_file():
        return replace(_from_file(path, config, wanted), name=name)
    if not path.exists() and (file_type(path) in _FILE_TYPES or name.startswith(("/", ".", "~")) or name[-1:] == "/"):
        raise InputError(f"There is no file or folder {name}.")
    try:
        if path.exists() and (files := _files_in(path, config, wanted)):
            folder = files[0].parent if files[0].name.startswith("metadata.") else path
            return _joined([_from_file(file, config, wanted) for file in files], name, folder)
        return replace(_from_object(_load(name, path, config, streaming), name, wanted), folder=path)
    except InputError:
        raise
    except _load_errors() as error:
        raise InputError(f"Cannot load {name} as a file, a folder or a dataset on the Hub: {error}") from error


def open_test_set(source: Any, config: str | None = None, split: str | None = None, streaming: bool = False) -> Rows:
    """Like `open_rows`, but `source` may be `hub_id:config:split`, and the split is by default `test`."""
    if isinstance(source, str) and not Path(source).expanduser().exists():
        source, own_config, own_split = [*source.split(":"), "", ""][:3]
        config, split = own_config or config, own_split or split
    return open_rows(source, config, split, streaming, usual_split="test")


def _load_errors() -> tuple[type[Exception], ...]:
    from datasets.exceptions import DatasetsError

    return OSError, ValueError, DatasetsError


def _load(name: str, path: Path, config: str | None, streaming: bool) -> Any:
    import datasets

    if _was_saved_to_disk(path):
        return datasets.load_from_disk(path)
    return datasets.load_dataset(str(path) if path.exists() else name, config, streaming=streaming)


def _was_saved_to_disk(folder: Path) -> bool:
    return (folder / "dataset_dict.json").exists() or (folder / "state.json").exists()


def _files_in(folder: Path, config: str | None, split: Split) -> list[Path]:
    """The files of a split, or none if the folder is left to `datasets`."""
    if _was_saved_to_disk(folder):
        return []
    if metadata := [file for file in sorted(folder.glob("metadata.*")) if file_type(file) in _FILE_TYPES]:
        return metadata[:1] if metadata[0].suffix != ".parquet" else []
    card = folder / "README.md"
    if card.is_file() and re.search(rb"(?m)^configs:", card.read_bytes()):
        import datasets

        splits = datasets.load_dataset_builder(str(folder), config).config.data_files
        files = [Path(file) for file in splits[split.choose(str(folder), splits)]]
        return files if all(file_type(file) in (*JSON_TYPES, *_TEXT_TABLES) for file in files) else []
    files = [
        file
        for file in sorted(folder.rglob("*"))
        if file_type(file) in _FILE_TYPES
        and file.name not in _NOT_DATA
        and file.is_file()
        and not any(part.startswith((".", "__", "~$")) for part in file.relative_to(folder).parts)
    ]
    if config not in (None, "", "default") and not any(file_type(file) in _SHEETS for file in files):
        raise InputError(f"{folder} has no config {config!r}. To read one of its folders or files, name that.")
    if metadata := [file for file in files if file.name.startswith("metadata.")]:  # An image folder with splits.
        metadata = split.files(folder, metadata)
        return metadata if len(metadata) == 1 and metadata[0].suffix != ".parquet" else []
    return split.files(folder, files) if files else []


def _from_file(path: Path, config: str | None, split: Split) -> Rows:
    suffix = file_type(path)
    if suffix in JSON_TYPES:
        return Rows(Reopened(lambda: map(_checked, read_json(path, split))), folder=path.parent)
    if suffix in _TEXT_TABLES or suffix in _SHEETS:
        table = Sheet(path, config) if suffix in _SHEETS else TextTable(path)
        return Rows(Reopened(table.__iter__), folder=path.parent, separators=frozenset([table.separator]))
    if suffix != ".parquet":
        raise InputError(f"Cannot read {path}: a file of problems is {', '.join(_FILE_TYPES)}.")

    import datasets

    try:
        dataset = datasets.IterableDataset.from_parquet(glob.escape(str(path)))
    except _load_errors() as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}") from error
    return Rows(Reopened(lambda: _dataset_rows(dataset)), folder=path.parent, features=dataset.features)


def _joined(parts: list[Rows], name: str, folder: Path) -> Rows:
    features = parts[0].features
    if any(part.features != features for part in parts):
        if any("ClassLabel" in repr(part.features) for part in parts):
            raise InputError(f"The files in {name} differ in their columns or class labels. Read each by itself.")
        features = None
    separators = frozenset(separator for part in parts for separator in part.separators)
    items = Reopened(lambda: chain.from_iterable(part.items for part in parts))
    return Rows(items, name, folder, features, separators)


def _from_object(source: Any, name: str, split: Split) -> Rows:
    if isinstance(source, Mapping):
        source = source[split.choose(name, source)]
    if hasattr(source, "to_dict") and hasattr(source, "iloc"):
        source = source.astype(object).where(source.notna(), None).to_dict("records")
    features = getattr(source, "features", None)
    items = Reopened(lambda: map(_checked, map(_plain, source)) if features is None else _dataset_rows(source))
    is_stored = isinstance(source, Sequence) or hasattr(source, "num_rows")
    dataset = source if hasattr(source, "with_format") else None
    return Rows(items if is_stored else iter(items), name, features=features, dataset=dataset)


def _dataset_rows(dataset: Any) -> Iterator[Row]:
    features, dataset = dataset.features, dataset.with_format(None)
    images = [column for column, feature in features.items() if _undecoded(feature) != feature]
    for column in images:
        dataset = dataset.cast_column(column, _undecoded(features[column]))
    for batch in dataset.iter(16 if images else 256):
        batch |= {column: map(embed_images, batch[column]) for column in images}
        for cells in zip(*batch.values(), strict=True):
            yield dict(zip(batch, cells, strict=True))


def _undecoded(feature: Any) -> Any:
    """The same type, with images left as files: they are decoded only when their problem starts."""
    import datasets

    if isinstance(feature, datasets.List):
        return datasets.List(_undecoded(feature.feature), feature.length)
    return datasets.Image(decode=False) if isinstance(feature, datasets.Image) else feature


def _plain(value: Any) -> Any:
    """With lists and Python's numbers in place of NumPy's, which pandas hands out."""
    if isinstance(value, str):
        return value
    if isinstance(value, Mapping):
        return {key: _plain(inner) for key, inner in value.items()}
    if hasattr(value, "tolist"):
        value = value.tolist()
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def _checked(row: Any) -> Row:
    return row if isinstance(row, dict | BadProblem) else BadProblem("it is not an object with named fields")
