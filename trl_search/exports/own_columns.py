"""The input's own columns, for datasets that hand its rows back."""

import json
from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any

import pyarrow as pa
from datasets import Features, Image, List, Value
from datasets.features.features import encode_nested_example

from trl_search.exports.shape import TEXT, Row
from trl_search.problems.problem import Problem

READ_BY_TRL = (
    *("messages", "conversations", "image", "images", "tools", "chat_template_kwargs", "label", "label_ids", "margin"),
    *("input_ids", "attention_mask", "position_ids", "completion_mask", "assistant_masks", "seq_lengths", "length"),
    *("prompt_ids", "chosen_ids", "rejected_ids", "ref_chosen_logps", "ref_rejected_logps", "pair_kind"),
)
"""A trainer would take an input column with one of these names for a part of the row."""


class OwnColumns:
    """With the types that the source `declared`. Without any they are inferred, and mixed types become text."""

    def __init__(self, declared: dict[str, Any] | None, problems: Iterable[Problem]):
        self._as_text: set[str] = set()
        types = _decoded(Features.from_dict(declared)) if declared else self._infer(problems)
        self.types = Features(types)

    def drop_images(self) -> None:
        """For datasets with many rows for each problem, which have its pictures in `images`."""
        self.types = Features(
            {name: each for name, each in self.types.items() if each not in (Image(), List(Image()))}
        )

    def names(self, reserved: Collection[str]) -> dict[str, str]:
        """What each column is called in a dataset that has columns of its own."""
        names = {}
        for name in self.types:
            names[name] = name
            while names[name] in reserved or (names[name] != name and names[name] in self.types):
                names[name] = f"original_{names[name]}"
        return names

    def values(self, problem: Problem) -> Row:
        row = {name: problem.columns.get(name) for name in self.types}
        for name in self._as_text & row.keys():
            row[name] = row[name] if isinstance(row[name], str | None) else json.dumps(row[name], default=str)
        return encode_nested_example(self.types, row)  # `encode_example` would round nanoseconds away.

    def _infer(self, problems: Iterable[Problem]) -> dict[str, Any]:
        schemas: dict[str, pa.Schema] = {}
        rows = (problem.columns for problem in problems)
        while batch := list(islice(rows, 256)):
            for name in dict.fromkeys(name for row in batch for name in row):
                known = schemas.setdefault(name, pa.schema({name: pa.null()}))
                try:
                    found = pa.schema({name: _type_of([row.get(name) for row in batch])})
                    schemas[name] = pa.unify_schemas([known, found], promote_options="permissive")
                    if "struct<>" in str(schemas[name].types):  # Parquet cannot hold an object with no fields.
                        self._as_text.add(name)
                except pa.ArrowException, OverflowError, UnicodeError:
                    self._as_text.add(name)
        return {
            name: TEXT if name in self._as_text else _decoded(Features.from_arrow_schema(schema))[name]
            for name, schema in schemas.items()
        }


def _type_of(values: list[Any]) -> pa.DataType:
    """Arrow would take pandas' times for Python's, which have no nanoseconds."""
    found = pa.array(values).type
    if pa.types.is_timestamp(found) and any(getattr(value, "nanosecond", 0) for value in values):
        return pa.timestamp("ns", found.tz)
    if pa.types.is_duration(found) and any(getattr(value, "nanoseconds", 0) for value in values):
        return pa.duration("ns")
    return found


def renamed(row: Row, names: dict[str, str]) -> Row:
    return {names[name]: value for name, value in row.items()}


def _decoded(features: Any) -> dict[str, Any]:
    """Images were stored as `{"bytes": ..., "path": ...}`."""

    def convert(feature: Any) -> Any:
        if isinstance(feature, List):
            return List(convert(feature.feature), feature.length)
        is_image = feature in ({"bytes": Value("binary"), "path": path} for path in (TEXT, Value("null")))
        return Image() if is_image else feature

    return {name: convert(feature) for name, feature in features.items()}
