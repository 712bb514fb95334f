"""What Branch-DPO checks in a whole dataset of pairs."""

import logging
from typing import Any

from datasets import Dataset

from trl_search.errors import InputError
from trl_search.trainers.branch_dpo.pairs import TREE_COLUMNS, check_pair

logger = logging.getLogger(__name__)


def count_dropped(dataset: Any, prepared: Any, name: str, max_length: int | None) -> None:
    if not isinstance(dataset, Dataset) or len(prepared) == len(dataset):
        return
    why = f"`max_length` ({max_length}) would cut off the end of a tree pair, or leave no difference between the sides"
    if not len(prepared):
        raise InputError(f"No pair of the {name} dataset is left: {why}.")
    logger.warning("Dropped %d of %d %s pairs, where %s.", len(dataset) - len(prepared), len(dataset), name, why)


def check_pairs(dataset: Any, name: str) -> Any:
    """A dataset is checked at once, and a stream as it is read."""
    if not isinstance(dataset, Dataset):
        return dataset.filter(check_pair, with_indices=True, fn_kwargs={"dataset_name": name})
    columns = [column for column in ("prompt", "chosen", "rejected", *TREE_COLUMNS) if column in dataset.column_names]
    identical = []
    for index, row in enumerate(dataset.select_columns(columns)):
        check_pair(row, index, name)
        if row["chosen"] == row["rejected"]:
            identical.append(index)
    if identical:
        logger.warning(
            "The %s dataset has identical sides in %d rows, among them %s.", name, len(identical), identical[:5]
        )
    return dataset
