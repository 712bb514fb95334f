import logging
from collections import defaultdict
from contextlib import nullcontext
from functools import wraps
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets import Dataset
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR
from trl import GRPOTrainer

from trl_search.errors import InputError, RunError
from trl_search.trainers.adapters import trainer_arguments
from trl_search.trainers.grpo.config import as_search_config
from trl_search.trainers.grpo.exact import PackedGRPOTrainer
from trl_search.trainers.grpo.live_rows import is_live
from trl_search.trainers.grpo.plan import PromptPlan
from trl_search.trainers.grpo.progress import Progress, differ
from trl_search.trainers.grpo.sampling import sample, sampling_obstacle
from trl_search.trainers.grpo.state import load_state, save_state
from trl_search.trainers.live_engine import colocating
from trl_search.trainers.saving import SavingMixin, checkpoint_to_resume, wordings
from trl_search.trainers.worked_solutions import prefix_ids

logger = logging.getLogger(__name__)


class SearchGRPOTrainer(SavingMixin, PackedGRPOTrainer):
    """A [`~trl.GRPOTrainer`], with the same arguments and gradients, that does less work.

    - Without vLLM, it samples with the default engine.
    - Rows with no advantage skip the model. The others are packed, so a group's prompt runs once.

    As options, it chooses prompts whose rollouts are likely to differ, and starts unsolved ones inside a solution.
    """

    _tag_names = ["trl", "grpo", "trl-search"]
    _card_options = (
        *("loss_type", "beta", "num_generations", "max_completion_length", "temperature"),
        *("choose_prompts", "prefixed_share"),
    )
    num_generations: int

    @wraps(GRPOTrainer.__init__)  # type: ignore[misc]
    def __init__(self, *args: Any, **kwargs: Any):
        arguments = trainer_arguments(GRPOTrainer, *args, **kwargs)
        config = arguments["args"] = as_search_config(arguments.get("args"), arguments["model"])
        self.plan = _make_plan(config, arguments) if config.plans_prompts else None
        self.progress = Progress()
        self._prefixes: list[str] = []
        """While a planned batch is sampled, those of this rank's rows."""
        self._prefix_lengths: list[int] = []
        self._rewards, self._cut_off_share = np.zeros((0, 0)), 0.0
        """Of the last batch: the rewards of all ranks, a line for each group."""
        with colocating(config) if config.use_vllm else nullcontext():
            super().__init__(**arguments)

        self._samples_itself = not (self.use_vllm or self.use_transformers_continuous_batching)
        if self._samples_itself and (obstacle := sampling_obstacle(self)):
            self._samples_itself = False
            if self.accelerator.is_main_process:
                logger.warning("Sampling with `generate`, which is slower: %s.", obstacle)

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        if checkpoint := checkpoint_to_resume(resume_from_checkpoint, self.args):
            self.progress = load_state(checkpoint, self.plan)
        if isinstance(self.train_dataset, Dataset) and self.environment_factories is None:
            self._remember(wordings(self.train_dataset))
        output = super().train(resume_from_checkpoint, *args, **kwargs)
        if self.progress.groups and not self.progress.live_groups:
            raise RunError(self.progress.why_nothing_was_learnt(self._rewards, self._cut_off_share))
        return output

    def _generate_and_score_completions(self, inputs: Any) -> dict[str, Any]:
        if not self.model.training:
            return super()._generate_and_score_completions(inputs)
        if self.plan is None:
            batch = super()._generate_and_score_completions(inputs)
        else:
            number = self._step // (self.args.steps_per_generation * self.num_iterations)
            planned = self.plan.batch(number, self._screen)
            self._prefixes = self._own_share(planned.prefixes)
            batch = super()._generate_and_score_completions(self._own_rows(planned.rows))
            self.plan.record(planned, self.progress.wins(self._rewards))
            self._prefixes = []
            self._metrics["train"]["groups/prefixed"].append(np.mean([bool(each) for each in planned.prefixes]))
        self._note_progress(batch)
        return batch

    def _own_share(self, groups: Any) -> list[Any]:
        """This rank's part of a batch in which each of `groups` stands once for each of its rollouts."""
        rollouts = [group for group in groups for _ in range(self.num_generations)]
        size = len(rollouts) // self.args.world_size
        return rollouts[self.args.process_index * size :][:size]

    def _own_rows(self, numbers: np.ndarray) -> list[dict[str, Any]]:
        return [self.train_dataset[number] for number in self._own_share(numbers.tolist())]

    def _screen(self, numbers: np.ndarray) -> np.ndarray:
        """The wins in a few rollouts of these rows, which are neither trained on nor in TRL's metrics."""
        filled = np.resize(numbers, len(numbers) + -len(numbers) % self.args.world_size)
        group_size, self.num_generations = self.num_generations, self.args.screening_rollouts
        metrics, self._metrics["train"] = self._metrics["train"], defaultdict(list)
        try:
            with self._putting_off_scores():
                GRPOTrainer._generate_and_score_completions(self, self._own_rows(filled))
        finally:
            self.num_generations, self._metrics["train"] = group_size, metrics
        return self.progress.wins(self._rewards)[: len(numbers)]

    def _generate(self, prompts: list[Any]) -> tuple[Any, ...]:
        """A prefix is a part of its completion, so the rewards see it, and TRL's mask for tools takes its loss off."""
        prompt_ids, completion_ids, own_tokens, *rest = super()._generate(prompts)
        if any(self._prefixes):
            lengths = zip(self._prefix_lengths, map(len, completion_ids), strict=True)
            own_tokens = [[0] * prefix + [1] * (whole - prefix) for prefix, whole in lengths]
        if self.model.training:
            count = sum(map(sum, own_tokens) if own_tokens else map(len, completion_ids))
            self.progress.generated_tokens += self._sum_over_ranks(count)
        return prompt_ids, completion_ids, own_tokens, *rest

    def _generate_single_turn(self, prompt_ids: list[list[int]], images: Any, num_generations: int) -> tuple[Any, ...]:
        limit = self.max_completion_length
        prefixes = [
            prefix_ids(self._tokenizer, ids, prefix, limit) if prefix else []
            for ids, prefix in zip(prompt_ids, self._prefixes or [""] * len(prompt_ids), strict=True)
        ]
        self._prefix_lengths = list(map(len, prefixes))
        starts = [list(ids) + prefix for ids, prefix in zip(prompt_ids, prefixes, strict=True)]
        if self._samples_itself:
            ids, log_probs, supports = sample(self, starts, images, self._prefix_lengths), None, None
        else:
            ids, log_probs, supports = super()._generate_single_turn(starts, images, num_generations)
        for row, prefix in enumerate(prefixes):
            if prefix:
                ids[row] = [*prefix, *ids[row]][:limit]
            if prefix and log_probs:
                log_probs[row] = ([None] * len(prefix) + log_probs[row])[:limit]
            if prefix and supports:
                supports[row] = ([[token] for token in prefix] + supports[row])[:limit]
        return ids, log_probs, supports

    def _calculate_rewards(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        each = super()._calculate_rewards(*args, **kwargs)
        if self.model.training:
            scores = each.cpu()
            total = (scores * self.reward_weights.cpu()).nansum(1).masked_fill(scores.isnan().all(1), torch.nan)
            self._rewards = total.view(-1, self.num_generations).numpy()
        return each

    def _note_progress(self, batch: dict[str, Any]) -> None:
        """Stops a run that has nothing to learn from: with an error, unless it has learnt something before."""
        progress, metrics, live_rows = self.progress, self._metrics["train"], is_live(batch)
        live = self.accelerator.gather(live_rows.int()).view(len(self._rewards), -1).any(1).cpu().numpy()
        if self.multi_objective_aggregation == "normalize_then_sum":  # Its rounding leaves no advantage at 0.
            live &= differ(self._rewards)
        progress.add(self._rewards, live)
        loss_mask = batch["completion_mask"] * batch.get("tool_mask", 1)
        trained = loss_mask.sum() if self._needs_dead_rows else (loss_mask * live_rows[:, None]).sum()
        progress.trained_tokens += self.num_iterations * self._sum_over_ranks(int(trained))
        metrics["groups/dead"].append(1 - live.mean())
        metrics["tokens/generated"], metrics["tokens/trained"] = [progress.generated_tokens], [progress.trained_tokens]
        self._cut_off_share = metrics["completions/clipped_ratio"][-1]

        if progress.is_stuck(self.args.max_dead_groups, len(live)):
            if not progress.live_groups:
                raise RunError(progress.why_nothing_was_learnt(self._rewards, self._cut_off_share))
            logger.warning("Stopping early: the last %d groups had nothing to learn from.", progress.dead_in_a_row)
            self.control.should_training_stop = True

    def _sum_over_ranks(self, count: int) -> int:
        return int(self.accelerator.reduce(torch.tensor(count, device=self.accelerator.device)))

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        if self.args.should_save:
            folder = Path(self._get_output_dir(trial), f"{PREFIX_CHECKPOINT_DIR}-{self.state.global_step}")
            save_state(folder, self.progress, self.plan)
        super()._save_checkpoint(model, trial)


def _make_plan(args: Any, arguments: dict[str, Any]) -> PromptPlan:
    option = "`choose_prompts`" if args.choose_prompts else "`prefixed_share`"
    dataset, size = arguments.get("train_dataset"), args.generation_batch_size // args.num_generations
    if not isinstance(dataset, Dataset):
        raise InputError(f"{option} keeps a record for each prompt, so it needs a `Dataset`, and not a stream.")
    if len(dataset) < size:
        raise InputError(f"A batch takes {size} prompts, and the dataset has {len(dataset)}.")
    if args.parallelism_config and args.parallelism_config.tp_size > 1:
        raise InputError(f"{option} does not work with tensor parallelism.")
    for name in ("tools", "environment_factory", "rollout_func"):
        if args.prefixed_share and arguments.get(name):
            raise InputError(f"`prefixed_share` cannot be used with `{name}`: a prefix is the start of a single turn.")
    if args.prefixed_share and args.max_completion_length is None:
        raise InputError("`prefixed_share` needs `max_completion_length`.")
    return PromptPlan(dataset, args, size)
