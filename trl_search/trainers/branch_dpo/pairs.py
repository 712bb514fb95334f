"""Preference rows with a `prefix`: checking them, and finding the part of each side that carries loss."""

import json
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import torch
from trl import apply_chat_template
from trl.data_utils import common_prefix_length, prepare_multimodal_messages

from trl_search.errors import InputError
from trl_search.problems.messages import last_text
from trl_search.sampling.prompts import encode_text
from trl_search.trainers.turns import frame_turn

TREE_COLUMNS = ["prefix", "chosen_step", "rejected_step"]
SIDES = ("chosen", "rejected")
Row = dict[str, Any]


class Kind(IntEnum):
    ORDINARY = 0
    BRANCH = 1
    STEP = 2


def kind_of(row: Row) -> Kind:
    if row.get("prefix") is None:
        return Kind.ORDINARY
    return Kind.BRANCH if row.get("chosen_step") is None else Kind.STEP


def check_pair(row: Row, index: int, dataset_name: str) -> bool:
    """Raises `InputError`, with the row's index, if a tree pair contradicts itself. Otherwise true, as a filter."""
    fault = None
    steps = [row.get(f"{side}_step") for side in SIDES]
    if row.get("prefix") is None:
        fault = "has a step but no `prefix`" if any(steps) else None
    elif "prompt" not in row or any(isinstance(row[side], list) and len(row[side]) != 1 for side in SIDES):
        fault = "has a `prefix`, so it needs a `prompt` and one assistant turn on each side"
    elif last_text(row["chosen"]) == last_text(row["rejected"]) or (steps[0] is not None and steps[0] == steps[1]):
        fault = "has identical sides"
    elif steps.count(None) == 1:
        fault = "has only one of `chosen_step` and `rejected_step`"
    else:
        for side, step in zip(SIDES, steps, strict=True):
            if not last_text(row[side]).startswith(row["prefix"]):
                fault = f"has a `{side}` that does not begin with its `prefix`"
            elif not last_text(row[side]).startswith(row["prefix"] + (step or "")):
                fault = f"has a `{side}` in which `{side}_step` does not follow the `prefix`"
    if fault:
        raise InputError(f"Row {index} of the {dataset_name} dataset {fault}.")
    return True


def split_pair(row: Row, processor: Any) -> Row:
    """A tree pair as text: the prompt up to the end of the prefix, and the two continuations that are scored."""
    tools = json.loads(row["tools"]) if isinstance(row.get("tools"), str) else row.get("tools")
    kwargs = {"tools": tools or None, **(row.get("chat_template_kwargs") or {})}
    before, end_of_turn = frame_turn(processor, row["prompt"], last_text(row["chosen"]), **kwargs)
    texts = {"prompt": before + row["prefix"]}
    for side in SIDES:
        rest = last_text(row[side])[len(row["prefix"]) :].removesuffix(end_of_turn) + end_of_turn
        texts[side] = row[f"{side}_step"] if kind_of(row) is Kind.STEP else rest
    return texts


def tokenize_pair(row: Row, processor: Any) -> Row:
    """Replaces the ids that `DPOTrainer` made of a tree pair, and leaves those of other rows."""
    ids = {name: row[name] for name in ("prompt_ids", "chosen_ids", "rejected_ids")}
    if kind_of(row) is not Kind.ORDINARY:
        tokenizer, texts = getattr(processor, "tokenizer", processor), split_pair(row, processor)
        context, chosen, rejected = (
            encode_text(tokenizer, texts["prompt"] + rest, templated=not isinstance(row["prompt"], str))
            for rest in ("", texts["chosen"], texts["rejected"])
        )
        # A token that straddles the end of the prefix goes to the side, so that all text after the prefix has loss.
        start = min(common_prefix_length(context, chosen), common_prefix_length(context, rejected))
        ids = {"prompt_ids": context[:start], "chosen_ids": chosen[start:], "rejected_ids": rejected[start:]}
    return ids | {"pair_kind": int(kind_of(row))}


def sides_differ(row: Row, max_length: int | None, keep_start: bool) -> bool:
    kept = slice(None) if max_length is None else slice(max_length) if keep_start else slice(-max_length, None)
    return (row["prompt_ids"] + row["chosen_ids"])[kept] != (row["prompt_ids"] + row["rejected_ids"])[kept]


@dataclass
class PairCollator:
    """Adds each pair's kind to another collator's batches. Rows with images arrive as text, and are split here."""

    collator: Any
    processor: Any

    def __call__(self, rows: list[Row]) -> Any:
        kinds = [row.get("pair_kind", kind_of(row)) for row in rows]
        as_text = any(kinds) and "prompt_ids" not in rows[0]
        batch = self.collator([self._as_text(row) for row in rows] if as_text else rows)
        if as_text and (batch["input_ids"][: len(rows)] == batch["input_ids"][len(rows) :]).all(1).any():
            raise InputError("`max_length` cuts off all that differs in a pair with images. Raise it.")
        if any(kinds):
            batch["pair_kind"] = torch.tensor(kinds)
        return batch

    def _as_text(self, row: Row) -> Row:
        images = row.get("images") or [image for image in [row.get("image")] if image is not None]
        turns = {name: row[name] for name in ("prompt", *SIDES)}
        if not isinstance(row["prompt"], str):
            turns = {name: prepare_multimodal_messages(turns[name], images * (name == "prompt")) for name in turns}
        if kind_of(row) is not Kind.ORDINARY:
            turns = split_pair(row | turns, self.processor)
        elif not isinstance(row["prompt"], str):
            turns = apply_chat_template(turns, self.processor, **(row.get("chat_template_kwargs") or {}))
        return turns | {"images": images}
