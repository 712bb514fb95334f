from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import Any

import torch
from datasets import Dataset
from trl import DPOTrainer
from trl.trainer.utils import global_then_local_main_first

from trl_search.engines.templates import ChatTemplate
from trl_search.exports.citations import PAPERS
from trl_search.packing.pack import IGNORE
from trl_search.packing.packer import Packer
from trl_search.trainers.adapters import trainer_arguments
from trl_search.trainers.branch_dpo.config import BranchDPOConfig, without_default_length
from trl_search.trainers.branch_dpo.datasets import check_pairs, count_dropped
from trl_search.trainers.branch_dpo.grouping import GroupSampler
from trl_search.trainers.branch_dpo.pairs import (
    TREE_COLUMNS,
    Kind,
    PairCollator,
    is_trainable,
    tokenize_pair,
)
from trl_search.trainers.columns import column_names
from trl_search.trainers.saving import SavingMixin, wordings
from trl_search.trainers.split_model import outputs_on

_LOSS_COLUMNS = ("completion_mask", "ref_chosen_logps", "ref_rejected_logps")
"""What a batch holds for the loss, and not for the model."""


class BranchDPOTrainer(SavingMixin, DPOTrainer):
    """A [`~trl.DPOTrainer`], with the same arguments and losses, that changes two things.

    - On rows with a `prefix`, the prefix is context and carries no loss. A row with `chosen_step` and `rejected_step`
      is scored on those steps alone, with no end-of-turn token.
    - Tokens that a batch's sequences share go through the policy and the reference once, wherever that is exact.
    """

    _tag_names = ["trl", "dpo", "trl-search", "branch-dpo"]
    _name = "Branch-DPO"
    _paper = PAPERS["fastmcts"]
    _card_options = ("beta", "loss_type", "max_length", "group_by_problem")
    _signature_columns: Any
    train_dataset: Any
    eval_dataset: Any

    @wraps(DPOTrainer.__init__)  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any):
        self._packer = Packer(self)
        arguments = trainer_arguments(DPOTrainer, *args, **kwargs)
        self._has_tree_pairs = "prefix" in column_names(arguments.get("train_dataset"))
        if self._has_tree_pairs:
            arguments["args"] = without_default_length(arguments.get("args"), arguments["model"])
        super().__init__(**arguments)
        template = ChatTemplate.of(self.processing_class)
        self.data_collator: Any = PairCollator(self.data_collator, template)
        if self._has_tree_pairs:
            self._stop_at(self._tokenizer.encode(template.end_token, add_special_tokens=False)[-1:])
        if self._is_vision_dataset:  # TRL tokenizes these as it collates them, and never calls `_prepare_dataset`.
            self.train_dataset = self._prepare_with_images(self.train_dataset, "train")
            if isinstance(self.eval_dataset, dict):
                self.eval_dataset = {
                    name: self._prepare_with_images(rows, name) for name, rows in self.eval_dataset.items()
                }
            elif self.eval_dataset is not None:
                self.eval_dataset = self._prepare_with_images(self.eval_dataset, "eval")

    def train(self, *args: Any, **kwargs: Any) -> Any:
        if self._has_tree_pairs and isinstance(self.train_dataset, Dataset):
            self._remember(wordings(self.train_dataset))
        return super().train(*args, **kwargs)

    def _prepare_dataset(self, dataset: Any, processing_class: Any, args: Any, dataset_name: str) -> Any:
        parallel = {"num_proc": args.dataset_num_proc} if isinstance(dataset, Dataset) else {}
        dataset = check_pairs(dataset, dataset_name)
        prepared = super()._prepare_dataset(dataset, processing_class, args, dataset_name)
        trainable = partial(is_trainable, max_length=args.max_length, keep_start=args.truncation_mode == "keep_start")
        with global_then_local_main_first():
            if "prefix" in column_names(dataset):
                prepared = prepared.map(partial(tokenize_pair, template=ChatTemplate.of(processing_class)), **parallel)
            prepared = prepared.filter(trainable, **parallel)
        count_dropped(dataset, prepared, dataset_name, args.max_length)
        return prepared

    def _prepare_with_images(self, dataset: Any, name: str) -> Any:
        prepared = check_pairs(dataset, name)
        if self.args.max_length is not None and "prefix" in column_names(dataset):
            with global_then_local_main_first():
                prepared = prepared.filter(self.data_collator.fits)
            count_dropped(dataset, prepared, name, self.args.max_length)
        return prepared

    def _set_signature_columns_if_needed(self) -> None:
        super()._set_signature_columns_if_needed()
        ours = TREE_COLUMNS if self._is_vision_dataset else ["pair_kind"]
        self._signature_columns = list(dict.fromkeys([*self._signature_columns, *ours]))

    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        if not getattr(self.args, "group_by_problem", False):
            return super()._get_train_sampler(train_dataset)
        rows = self.train_dataset
        keys = rows["problem_id" if "problem_id" in rows.column_names else "prompt"]
        seed = self.args.seed if self.args.data_seed is None else self.args.data_seed
        return GroupSampler((index if key is None else str(key) for index, key in enumerate(keys)), seed)

    def compute_ref_log_probs(self, model: Any, inputs: Any) -> Any:
        inputs = {name: value for name, value in inputs.items() if name != "pair_kind"}
        with self._running(inputs, model):
            return super().compute_ref_log_probs(model, inputs)

    def _compute_loss(self, model: Any, inputs: Any, return_outputs: bool) -> Any:
        inputs = dict(inputs)
        kinds = inputs.pop("pair_kind", None)
        models = [model] if self.ref_model is None or self.precompute_ref_logps else [model, self.ref_model]
        log_probs: list[torch.Tensor] = []

        def watch(module: Any, args: Any, outputs: Any) -> None:
            if getattr(outputs, "log_probs", None) is not None:
                log_probs.append(outputs.log_probs.detach())

        with self._running(inputs, *models), ExitStack() as hooks:
            for each in models:
                unwrapped = self.accelerator.unwrap_model(each, keep_torch_compile=False)
                hooks.enter_context(unwrapped.register_forward_hook(watch))
            result = super()._compute_loss(model, inputs, return_outputs)
        self._log_by_kind(kinds, inputs, log_probs)
        return result

    @contextmanager
    def _running(self, batch: dict[str, Any], *models: Any) -> Iterator[None]:
        """Inside, TRL's calls of `models` on `batch` are packed, and their results are on the batch's device."""
        with ExitStack() as stack:
            for model in models:
                stack.enter_context(outputs_on(self.args.device, model))
            if getattr(self.args, "pack_shared_prefixes", BranchDPOConfig.pack_shared_prefixes):
                inputs = {name: value for name, value in batch.items() if name not in _LOSS_COLUMNS}
                labels = batch["input_ids"].masked_fill(batch["completion_mask"] == 0, IGNORE)
                stack.enter_context(self._packer.packing(inputs | {"labels": labels}, *models))
            yield

    def _log_by_kind(self, kinds: torch.Tensor | None, batch: dict[str, Any], log_probs: list[torch.Tensor]) -> None:
        """`log_probs` holds the policy's and then, unless it was precomputed, the reference's."""
        mask = batch["completion_mask"][:, 1:]
        weights = mask.float()
        if self.ld_alpha is not None:
            shorter = torch.minimum(*mask.sum(1).chunk(2)).repeat(2)[:, None]
            weights = weights * torch.where(mask.cumsum(1) > shorter, self.ld_alpha, 1.0)
        policy, *reference = ((scores[:, -mask.shape[1] :].to(mask.device) * weights).sum(1) for scores in log_probs)
        reference = reference or [torch.cat([batch["ref_chosen_logps"], batch["ref_rejected_logps"]])]
        chosen, rejected = (self.beta * (policy - reference[0])).chunk(2)
        kinds = torch.zeros(len(chosen), dtype=torch.long, device=chosen.device) if kinds is None else kinds
        kinds, margins = self.accelerator.gather_for_metrics((kinds, chosen - rejected))

        metrics = self._metrics["train" if self.model.training else "eval"]
        for kind in (Kind.STEP, Kind.BRANCH):
            if of_kind := margins[kinds == kind].tolist():
                metrics[f"rewards/margins/{kind.name.lower()}"] += of_kind
                metrics[f"rewards/accuracies/{kind.name.lower()}"] += [float(margin > 0) for margin in of_kind]
