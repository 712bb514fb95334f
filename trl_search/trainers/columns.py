"""The columns of a trainer's dataset."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from datasets import Dataset, IterableDataset


def column_names(dataset: Any) -> Collection[str]:
    """A stream that declares none has those of its first row."""
    if isinstance(dataset, IterableDataset) and dataset.column_names is None:
        return next(iter(dataset), {}).keys()
    return getattr(dataset, "column_names", None) or ()


def with_all_columns(rows: Sequence[Mapping[str, Any]], features: Any = None) -> Dataset:
    """`Dataset.from_list` would drop the columns that the first row lacks."""
    names = dict.fromkeys(name for row in rows for name in row)
    return Dataset.from_dict({name: [row.get(name) for row in rows] for name in names}, features)
