"""Parquet files, written a batch at a time and named by their content."""

import glob
import hashlib
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq
from datasets import Dataset, Features

from trl_search.files import PARTIAL

OUR_FILE = re.compile(r"(sft|dpo|stepwise|rollouts|selected|scored)/(train|test)-\d{5}-[0-9a-f]{12}\.parquet")
BATCH_BYTES = 8 << 20
SHARD_BYTES = 500 << 20


class SplitWriter:
    """One split of one config. `datasets` caches by file name, so new rows must come under new names."""

    def __init__(self, run_folder: Path, config: str, split: str, features: Features):
        self.files: list[str] = []
        self.rows = 0
        self._run_folder, self._stem, self._schema = run_folder, f"{config}/{split}", features.arrow_schema
        self._partial = run_folder / config / f".{split}{PARTIAL}"
        self._batch: list[dict[str, Any]] = []
        self._batch_size = 16
        self._writer: pq.ParquetWriter | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is None:
            self._finish_file()
        elif self._writer is not None:
            self._writer.close()
            self._partial.unlink()

    def add(self, row: dict[str, Any]) -> None:
        self.rows += 1
        self._batch.append(row)
        if len(self._batch) >= self._batch_size:
            self._flush()
            if self._partial.stat().st_size > SHARD_BYTES:
                self._finish_file()

    def _finish_file(self) -> None:
        if self._batch:
            self._flush()
        if self._writer is not None:
            self._writer.close()
            self._writer = None
            with self._partial.open("rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
            self.files.append(f"{self._stem}-{len(self.files):05}-{digest[:12]}.parquet")
            self._partial.replace(self._run_folder / self.files[-1])

    def _flush(self) -> None:
        if self._writer is None:
            self._partial.parent.mkdir(exist_ok=True)
            self._writer = pq.ParquetWriter(self._partial, self._schema)
        try:
            table = self._table(self._batch)
        except UnicodeEncodeError:
            table = self._table(_escaped(self._batch))
        self._writer.write_table(table)
        self._batch_size = min(4096, 1 + BATCH_BYTES * len(self._batch) // max(1, table.nbytes))
        self._batch = []

    def _table(self, rows: list[dict[str, Any]]) -> pa.Table:
        if "extension<" in str(self._schema.types):  # Such as JSON, which Arrow itself cannot make of Python's values.
            columns = {name: [row.get(name) for row in rows] for name in self._schema.names}
            return Dataset.from_dict(columns, Features.from_arrow_schema(self._schema)).data.table
        return pa.Table.from_pylist(rows, self._schema)


def _escaped(value: Any) -> Any:
    """Parquet cannot hold half of a character, such as a cut emoji. It is written as JSON writes it."""
    if isinstance(value, dict):
        return {key: _escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_escaped, value))
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def read_files(paths: Iterable[Path]) -> Dataset:
    return Dataset.from_parquet([glob.escape(str(path)) for path in paths])  # `datasets` takes them for patterns.


def remove_stale(run_folder: Path, current: Collection[str]) -> None:
    """Delete the files of earlier exports, and nothing that someone else put beside them."""
    for path in run_folder.glob("*/*.parquet"):
        name = path.relative_to(run_folder).as_posix()
        if OUR_FILE.fullmatch(name) and name not in current:
            path.unlink()
            if not any(path.parent.iterdir()):
                path.parent.rmdir()
