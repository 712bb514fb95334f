import logging
import math
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from accelerate.utils import gather_object
from datasets import Dataset
from torch.utils.data import DataLoader
from tqdm.auto import tqdm
from transformers import TrainerCallback
from transformers.trainer_pt_utils import get_model_param_count
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR

from trl_search.errors import InputError, RunError
from trl_search.exports.citations import PAPERS
from trl_search.exports.parquet import read_files
from trl_search.options import pick
from trl_search.problems.overlap.wording import Wording
from trl_search.problems.reader import ProblemReader
from trl_search.problems.store import ProblemSet
from trl_search.rewards.rewards import RewardFuncs, Rewards
from trl_search.sampling.config import RolloutConfig
from trl_search.sampling.loop import run_searches
from trl_search.sampling.policy import Policy, rollout_seed
from trl_search.sampling.preview import log_first_problem
from trl_search.search.queue import Curriculum, alpha_squared, no_curriculum
from trl_search.search.rejection import Rejection
from trl_search.search.retry import Retry
from trl_search.trainers.adastar.collect import Collected, collect
from trl_search.trainers.adastar.config import AdaSTaRConfig, as_adastar_config
from trl_search.trainers.adastar.examples import ExampleRows
from trl_search.trainers.adastar.state import AdaSTaRState
from trl_search.trainers.live_engine import LiveEngine
from trl_search.trainers.saving import checkpoint_to_resume
from trl_search.trainers.sft import PackedSFTTrainer

logger = logging.getLogger(__name__)

PRIVATE_FOLDER = "_adastar"
"""A push of the model leaves out names that begin with an underscore."""


class AdaSTaRTrainer(PackedSFTTrainer):
    """An [`~trl.SFTTrainer`] that trains on the model's own right solutions, and not on given ones.

    Each iteration samples solutions from the current weights until it has enough for its steps, and then takes them.
    `train_dataset` and `eval_dataset` hold problems with answers, or SFT rows whose completions end in an answer.

    Args:
        reward_func (`Callable`, `str` or a list of them, *optional*):
            Reward functions with TRL's signature, or their import paths. By default `answer_reward`.
        curriculum (`Callable[[int, int], int]`, *optional*):
            From the numbers of problems tried and solved, how many move to the back of the queue.

    The other arguments are `SFTTrainer`'s.
    """

    _tag_names = ["trl", "sft", "trl-search", "adastar"]
    _name = "AdaSTaR"
    _paper = PAPERS["adastar"]
    _card_options = (
        *("sampler", "curriculum", "initial_steps", "step_growth", "num_tries", "retry_only_failures", "rationalize"),
        *("temperature", "top_p", "max_completion_length", "instruction"),
    )

    def __init__(
        self,
        model: Any,
        args: AdaSTaRConfig | None = None,
        data_collator: Any = None,
        train_dataset: Any = None,
        eval_dataset: Any = None,
        *more: Any,
        reward_func: RewardFuncs = None,
        curriculum: Curriculum | None = None,
        **kwargs: Any,
    ):
        args = as_adastar_config(args)
        if train_dataset is None:
            raise InputError("`train_dataset` is required.")
        if kwargs.get("formatting_func"):
            raise InputError("`formatting_func` does not apply to AdaSTaR: shape the problem with `prompt_template`.")
        self.rewards = Rewards(reward_func, args)
        self.curriculum = curriculum or (alpha_squared if args.curriculum else no_curriculum)
        self._rollouts = pick(RolloutConfig, vars(args))
        self.problems = self._read(train_dataset, self._rollouts)
        self._eval_problems = {} if eval_dataset is None else self._read_eval(eval_dataset)

        # From a first row `SFTTrainer` chooses its collator; the real rows are made during training.
        like = Dataset.from_list(
            [{"prompt": "1", "completion": " 2"} | ({"images": []} if self.problems.has_images else {})]
        )
        super().__init__(model, args, data_collator, like, like if self._eval_problems else None, *more, **kwargs)
        self.train_dataset, self.eval_dataset = train_dataset, eval_dataset
        self._live = LiveEngine(self, Path(args.output_dir, PRIVATE_FOLDER))
        source = self._live.source
        assert source.template
        self._rows = ExampleRows(
            self.problems, source.template.with_kwargs(args.chat_template_kwargs), source.tokenizer
        )
        self._stop_at(source.stop_ids)
        if self.is_world_process_zero():
            log_first_problem(self.problems, self._rows.template, self.rewards)
        self._retry = Retry(args.num_tries, args.retry_only_failures, args.rationalize)
        self._accuracy: dict[str, float] = {}
        self.adastar = AdaSTaRState.new(len(self.problems), self.problems.fingerprint, args.seed)
        self.add_callback(_IterationEnd(self))

    @property
    def examples(self) -> Dataset:
        """Every example kept so far, with its `iteration`."""
        return read_files(sorted(self._examples_folder.glob("*.parquet")))

    @property
    def _examples_folder(self) -> Path:
        return Path(self.args.output_dir, PRIVATE_FOLDER, "examples")

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        if checkpoint := checkpoint_to_resume(resume_from_checkpoint, self.args):
            self.adastar = AdaSTaRState.load(checkpoint, self.problems.fingerprint)
        else:
            self.adastar = AdaSTaRState.new(len(self.problems), self.problems.fingerprint, self.args.seed)
        self._remember(Wording.of(problem, self.args.instruction) for problem in self.problems)
        return super().train(resume_from_checkpoint, *args, **kwargs)

    def get_train_dataloader(self) -> DataLoader:
        """Only its length is used, which makes an epoch as long as `SFTTrainer`'s."""
        rows: Any = range(len(self.problems))
        if self.args.dataloader_drop_last and len(rows) < (batch := self._train_batch_size * self.args.world_size):
            raise InputError(
                f"With `dataloader_drop_last`, {len(rows)} problems make no batch of {batch}, so an epoch would be "
                "empty. Turn it off: AdaSTaR's batches are always full."
            )
        return self.accelerator.prepare(
            DataLoader(rows, self._train_batch_size, drop_last=self.args.dataloader_drop_last)
        )

    def get_batch_samples(self, epoch_iterator: Any, num_batches: int, device: Any) -> Any:
        """Called right before each step. A data loader would fetch ahead, and so sample from stale weights."""
        if self.state.global_step >= self.adastar.last_step:
            self._start_iteration()
        state, size, batches = self.adastar, self._train_batch_size, []
        for _ in range(num_batches):
            places = range(state.cursor, state.cursor + size * self.args.world_size)
            examples = [state.examples[place % len(state.examples)] for place in places]
            state.cursor = places.stop
            np.add.at(state.times_trained, [example.problem for example in examples], 1)
            state.trained_tokens += sum(example.length for example in examples)
            own = examples[self.args.process_index :: self.args.world_size]
            batches.append(self.data_collator([self._rows.training_row(example) for example in own]))
        return super().get_batch_samples(iter(batches), num_batches, device)

    def _start_iteration(self) -> None:
        state, args = self.adastar, self.args
        steps = min(args.steps_in(state.iteration + 1), self.state.max_steps - self.state.global_step)
        needed = math.inf if args.sampler == "star" else steps * self.get_total_train_batch_size(args)
        for _ in range(args.max_empty_iterations):
            state.rounds += 1
            collected = self._sample(needed)
            state.inference_tokens += collected.generated_tokens + collected.prompt_tokens
            if collected.examples:
                break
            logger.warning("No solution was right in %d tries. Trying again.", collected.rollouts)
        else:
            if self.state.global_step and args.save_strategy != "no":
                self._save_checkpoint(self.model_wrapped, None)
            raise RunError(
                f"Stopped at step {self.state.global_step}: {collected.why_empty(args.max_empty_iterations)}"
            )

        state.iteration += 1
        if args.sampler == "adastar":
            state.queue.update(state.iteration, collected.win_rates, self.curriculum)
        random.Random(rollout_seed(args.seed, state.rounds)).shuffle(collected.examples)
        state.examples, state.cursor, state.last_step = collected.examples, 0, self.state.global_step + steps
        state.metrics = collected.metrics()
        state.trained_tokens_before = state.trained_tokens
        if self.is_world_process_zero():
            self._rows.save(state.examples, state.iteration, self._examples_folder)
            for example in state.examples[: args.num_completions_to_print]:
                tqdm.write(f"--- Iteration {state.iteration}: {self.problems[example.problem].text}\n{example.text}")

    def _sample(self, needed: float) -> Collected:
        """Each process goes down its share of the queue. If some run out of problems, the others make up for it."""
        state, args = self.adastar, self.args
        order = state.queue.order
        if args.sampler != "adastar":
            order = np.random.default_rng([args.seed, state.rounds]).permutation(order)
        share, total = order[args.process_index :: args.world_size], Collected()
        with self._policy(seed=rollout_seed(args.seed, state.rounds)) as policy:
            while len(total.examples) < needed and len(total.win_rates) < len(order):
                quota = (needed - len(total.examples)) / args.world_size
                own = collect(
                    self.problems, share, self._retry, policy, self.rewards, quota, args.max_length or math.inf
                )
                share = share[len(own.win_rates) :]
                for collected in gather_object([own]):
                    total.add(collected)
        return total

    @contextmanager
    def _policy(self, **changes: Any) -> Iterator[Policy]:
        with self._live.current() as engine:
            yield Policy(self._live.source, engine, replace(self._rollouts, **changes))

    def _end_iteration(self) -> None:
        state = self.adastar
        metrics = state.metrics | {
            "iteration": state.iteration,
            "trained_tokens": state.trained_tokens - state.trained_tokens_before,
            "total_flops": get_model_param_count(self.model) * (6 * state.trained_tokens + 2 * state.inference_tokens),
            "share_ever_trained": float((state.times_trained > 0).mean()),
            "times_trained_std": float(state.times_trained.std()),
        }
        self._metrics["train"].update({f"adastar/{name}": [value] for name, value in metrics.items()})
        self.control.should_log = True
        if self._eval_problems and self.args.eval_every_iteration:
            self.control.should_evaluate = True
            self.control.should_save |= self.args.load_best_model_at_end

    def evaluate(self, eval_dataset: Any = None, ignore_keys: Any = None, metric_key_prefix: str = "eval") -> Any:
        """Greedy, zero-shot `accuracy` (of several sets, also the mean), and `SFTTrainer`'s metrics on references."""
        if isinstance(eval_dataset, str):
            sets = {"": self._eval_problems[f"_{eval_dataset}"]}
        else:
            sets = self._eval_problems if eval_dataset is None else self._read_eval(eval_dataset)
        if not sets:
            raise InputError("Evaluation needs an `eval_dataset`.")
        metrics: dict[str, float] = {}
        accuracies: list[float] = []
        for suffix, problems in sets.items():
            own = islice(problems, self.args.process_index, None, self.args.world_size)
            with self._policy(temperature=0.0, few_shot_examples=None) as policy:
                searches = run_searches(own, Rejection(1), policy, self.rewards)
                wins = gather_object([search.tree.root.wins for search in searches if not search.failure])
            accuracies.append(sum(wins) / max(1, len(wins)))
            self._accuracy = {f"{metric_key_prefix}{suffix}_accuracy": accuracies[-1]}
            if len(accuracies) == len(sets):
                self._accuracy[f"{metric_key_prefix}_accuracy"] = sum(accuracies) / len(sets)
            metrics |= super().evaluate(self._rows.references(problems), ignore_keys, metric_key_prefix + suffix)
        return metrics

    def evaluation_loop(self, *args: Any, **kwargs: Any) -> Any:
        output = super().evaluation_loop(*args, **kwargs)
        output.metrics.update(self._accuracy)
        self._accuracy = {}
        return output

    def _read_eval(self, datasets: Any) -> dict[str, ProblemSet]:
        """By what each adds to the names of its metrics."""
        named = {f"_{name}": each for name, each in datasets.items()} if isinstance(datasets, dict) else {"": datasets}
        config = replace(self._rollouts, max_problems=None, exclude=None)
        return {suffix: self._read(each, config) for suffix, each in named.items()}

    def _read(self, dataset: Any, config: RolloutConfig) -> ProblemSet:
        return ProblemSet(ProblemReader(dataset, config, self.rewards.reference_check))

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        if self.args.should_save:
            self.adastar.save(Path(self._get_output_dir(trial), f"{PREFIX_CHECKPOINT_DIR}-{self.state.global_step}"))
        super()._save_checkpoint(model, trial)


class _IterationEnd(TrainerCallback):
    def __init__(self, trainer: AdaSTaRTrainer):
        self.trainer = trainer

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if state.global_step == self.trainer.adastar.last_step:
            self.trainer._end_iteration()
