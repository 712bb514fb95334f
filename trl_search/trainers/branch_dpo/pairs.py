"""Preference rows with a `prefix`: checking them, and finding the part of each side that carries loss."""

import json
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any

import torch
from trl import apply_chat_template
from trl.data_utils import common_prefix_length, prepare_multimodal_messages

from trl_search.engines.templates import ChatTemplate, encode_text
from trl_search.errors import InputError
from trl_search.exports.shape import Row
from trl_search.messages import last_text

TREE_COLUMNS = ["prefix", "chosen_step", "rejected_step"]
SIDES = ("chosen", "rejected")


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


def split_pair(row: Row, template: ChatTemplate) -> Row:
    """A tree pair as text: the prompt up to the end of the prefix, and the two continuations that are scored."""
    before, plain = row["prompt"], isinstance(row["prompt"], str)
    if not plain:
        tools = json.loads(row["tools"]) if isinstance(row.get("tools"), str) else row.get("tools")
        template = template.with_kwargs(row.get("chat_template_kwargs"))
        own = "chat_template" in template.kwargs  # The row was rendered for this model, and knows its prompt.
        before = template.before(row["prompt"], last_text(row["chosen"]), tools or None, own)
    texts = {"prompt": before + row["prefix"]}
    for side in SIDES:
        text = last_text(row[side])
        ending = template.special_tokens["eos_token"] if plain else template.ending(text, row[side][-1].get("ending"))
        rest = text[len(row["prefix"]) :].removesuffix(ending) + ending
        texts[side] = row[f"{side}_step"] if kind_of(row) is Kind.STEP else rest
    return texts


def tokenize_pair(row: Row, template: ChatTemplate) -> Row:
    """Replaces the ids that `DPOTrainer` made of a tree pair, and leaves those of other rows."""
    ids = {name: row[name] for name in ("prompt_ids", "chosen_ids", "rejected_ids")}
    if kind_of(row) is not Kind.ORDINARY:
        tokenizer, texts = getattr(template.processor, "tokenizer", template.processor), split_pair(row, template)
        context, chosen, rejected = (
            encode_text(tokenizer, texts["prompt"] + rest, templated=not isinstance(row["prompt"], str))
            for rest in ("", texts["chosen"], texts["rejected"])
        )
        # A token that straddles the end of the prefix goes to the side, so that all text after the prefix has loss.
        start = min(common_prefix_length(context, chosen), common_prefix_length(context, rejected))
        ids = {"prompt_ids": context[:start], "chosen_ids": chosen[start:], "rejected_ids": rejected[start:]}
    return ids | {"pair_kind": int(kind_of(row))}


def is_trainable(row: Row, max_length: int | None, keep_start: bool) -> bool:
    """A tree pair must fit whole. Another is cut, and its sides must still differ."""
    chosen, rejected = (row["prompt_ids"] + row[f"{side}_ids"] for side in SIDES)
    if max_length is None:
        return chosen != rejected
    if row.get("pair_kind") and max(len(chosen), len(rejected)) > max_length:
        return False
    kept = slice(max_length) if keep_start else slice(-max_length, None)
    return chosen[kept] != rejected[kept]


@dataclass
class PairCollator:
    """Adds each pair's kind to another collator's batches. Rows with images arrive as text, and are split here."""

    collator: Any
    template: ChatTemplate

    def __call__(self, rows: list[Row]) -> Any:
        kinds = [row.get("pair_kind", kind_of(row)) for row in rows]
        as_text = any(kinds) and "prompt_ids" not in rows[0]
        batch = self.collator([self._as_text(row) for row in rows] if as_text else rows)
        if any(kinds):
            batch["pair_kind"] = torch.tensor(kinds)
        return batch

    def fits(self, row: Row) -> bool:
        """Whether a row with images is an ordinary pair, or a tree pair that `max_length` would not cut."""
        limit = getattr(self.collator, "max_length", None)
        if limit is None or kind_of(row) is Kind.ORDINARY:
            return True
        whole = replace(self.collator, max_length=None)([self._as_text(row)])
        return int(whole["attention_mask"].sum(1).max()) <= limit

    def _as_text(self, row: Row) -> Row:
        images = row.get("images") or [image for image in [row.get("image")] if image is not None]
        turns = {name: row[name] for name in ("prompt", *SIDES)}
        if not isinstance(row["prompt"], str):
            turns = {name: prepare_multimodal_messages(turns[name], images * (name == "prompt")) for name in turns}
        if kind_of(row) is not Kind.ORDINARY:
            turns = split_pair(row | turns, self.template)
        elif not isinstance(row["prompt"], str):
            turns = apply_chat_template(turns, self.template.processor, **(row.get("chat_template_kwargs") or {}))
        return turns | {"images": images}
