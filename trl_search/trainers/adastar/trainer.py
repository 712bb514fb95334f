import inspect
import logging
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from accelerate.utils import gather_object
from datasets import Dataset
from torch.utils.data import DataLoader
from tqdm.auto import tqdm
from transformers import TrainerCallback
from transformers.trainer_pt_utils import get_model_param_count
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR
from trl import SFTTrainer

from trl_search.engines.config import EngineConfig
from trl_search.engines.model import ModelSource
from trl_search.errors import InputError, RunError
from trl_search.exports.citations import PAPERS
from trl_search.exports.parquet import read_files
from trl_search.options import pick
from trl_search.problems.config import ProblemConfig
from trl_search.problems.overlap.wording import Wording
from trl_search.problems.store import ProblemSet
from trl_search.rewards.rewards import RewardFuncs, Rewards
from trl_search.sampling.preview import log_first_problem
from trl_search.search.queue import Curriculum, alpha_squared, no_curriculum
from trl_search.trainers.adastar.config import as_adastar_config
from trl_search.trainers.adastar.examples import ExampleRows, stand_in_rows, with_image_lists
from trl_search.trainers.adastar.kinds import RowKinds
from trl_search.trainers.adastar.mix import Mix
from trl_search.trainers.adastar.openings import steps_of
from trl_search.trainers.adastar.rows import RowSorter, SortedRows
from trl_search.trainers.adastar.state import AdaSTaRState
from trl_search.trainers.adastar.teaching import Teaching
from trl_search.trainers.live_engine import LiveEngine
from trl_search.trainers.saving import checkpoint_to_resume
from trl_search.trainers.sft import PackedSFTTrainer

logger = logging.getLogger(__name__)

PRIVATE_FOLDER = "_adastar"
"""A push of the model leaves out names that begin with an underscore."""

EvalSets = dict[str, tuple[ProblemSet | None, Any]]
"""By what each adds to the names of its metrics: its problems, and its rows that have a completion."""


class AdaSTaRTrainer(PackedSFTTrainer):
    """An [`~trl.SFTTrainer`] that teaches itself the rows that are problems, and trains on the others as given.

    Each iteration samples solutions from the current weights until it has enough right ones for its steps, and then
    takes them. A row is a problem if it has a reference column, if its completion marks a final answer, or if your
    own reward applies to it. With no problems, this is `SFTTrainer`.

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
        *("start_inside_solutions", "temperature", "top_p", "max_completion_length", "instruction"),
    )
    train_dataset: Any

    def __init__(
        self, *more: Any, reward_func: RewardFuncs = None, curriculum: Curriculum | None = None, **named: Any
    ):
        arguments = dict(inspect.signature(SFTTrainer).bind(*more, **named).arguments)
        args = arguments["args"] = as_adastar_config(arguments.get("args"))
        dataset, eval_dataset = arguments.get("train_dataset"), arguments.get("eval_dataset")
        self.rewards = Rewards(reward_func, args)
        self.curriculum = curriculum or (alpha_squared if args.curriculum else no_curriculum)
        self._accuracy: dict[str, float] = {}
        rows = self._sort(arguments, reward_func)
        self.problems = rows.problems
        self._eval_sets = {} if eval_dataset is None else self._read_eval(eval_dataset, args)
        if self.problems is None or not any(problems for problems, _ in self._eval_sets.values()):
            args.choose_best_by_loss(unless=bool(arguments.get("compute_metrics")))
        if self.problems is None:
            super().__init__(**arguments | {"train_dataset": rows.given, "eval_dataset": self._loss_rows()})
            return

        # From a first row `SFTTrainer` chooses its collator. Without given rows, the first is made during training.
        like = stand_in_rows(self.problems, args)
        given = rows.given if rows.given is None else with_image_lists(rows.given, self.problems.has_images)
        if given is None and arguments.pop("formatting_func", None):
            logger.warning("`formatting_func` is not used, since every row is a problem. See `prompt_template`.")
        rows_for_trl = like if given is None else given
        evaluated = None if eval_dataset is None else rows_for_trl.take(1)
        super().__init__(**arguments | {"train_dataset": rows_for_trl, "eval_dataset": evaluated})
        self._set_up_teaching(self.problems, None if given is None else self.train_dataset, rows.given_count)
        self.train_dataset, self.eval_dataset = dataset, eval_dataset

    def _sort(self, arguments: dict[str, Any], reward_func: RewardFuncs) -> SortedRows:
        if arguments.get("train_dataset") is None:
            raise InputError("`train_dataset` is required.")
        args = arguments["args"]
        revision = (args.model_init_kwargs or {}).get("revision")
        engine = EngineConfig(model_revision=revision, trust_remote_code=args.trust_remote_code)
        model = ModelSource(arguments["model"], engine, arguments.get("processing_class"))
        takes_any_row = arguments.get("formatting_func") or (args.dataset_kwargs or {}).get("skip_prepare_dataset")
        self._sorter = RowSorter(RowKinds(args, reward_func, model, bool(takes_any_row)))
        batch = args.train_batch_size * args.gradient_accumulation_steps * args.world_size
        most_read = args.max_steps * batch if args.max_steps > 0 else None
        rows = self._sorter.sort(arguments["train_dataset"], pick(ProblemConfig, vars(args)), most_read)

        if len(set(gather_object([(rows.given_count, rows.problems and rows.problems.fingerprint)]))) > 1:
            raise RunError("The processes disagree on which rows are problems. Is the reward the same on every call?")
        if rows.problems is None and reward_func is not None:
            raise InputError(
                "No row is a problem for `reward_func`: none has a reference that it can use, or gets a number from "
                "it. If the completions are the references, set `answer_column='completion'`."
            )
        if rows.problems is not None:
            args.require_fit_for_problems()
        if rows.problems is not None and args.start_inside_solutions and not any(map(steps_of, rows.problems)):
            raise InputError("`start_inside_solutions` needs worked solutions of several steps, and no row has one.")
        if args.process_index == 0 and rows.problems is None:
            logger.warning("No row is a problem, so all are trained on as given: this is `SFTTrainer`.")
        elif args.process_index == 0:
            counts = len(rows.problems or ()), rows.given_count
            logger.warning("%d problems are self-taught, and %d other rows are trained on as given.", *counts)
        return rows

    def _set_up_teaching(self, problems: ProblemSet, given: Any, given_count: int) -> None:
        args = self.args
        self._live = LiveEngine(self, Path(args.output_dir, PRIVATE_FOLDER))
        source = self._live.source
        assert source.template
        template = source.template.with_kwargs(args.chat_template_kwargs)
        like = next(iter(given)) if given is not None and self._is_vision_dataset else None
        self._rows = ExampleRows(problems, template, source.tokenizer, args, like)
        self._mix = Mix(self._rows, given, given_count, args)
        self._teaching = Teaching(problems, self._live, self.rewards, args)
        self._stop_at(source.stop_ids)
        if self.is_world_process_zero():
            log_first_problem(problems, template, self.rewards)
        self.adastar = AdaSTaRState.new(len(problems), problems.fingerprint, args.seed)
        self.add_callback(_IterationEnd(self))

    @property
    def examples(self) -> Dataset:
        """Every example kept so far, with its `iteration`."""
        files = sorted(self._examples_folder.glob("*.parquet"))
        return read_files(files) if files else Dataset.from_list([])

    @property
    def _examples_folder(self) -> Path:
        return Path(self.args.output_dir, PRIVATE_FOLDER, "examples")

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        if self.problems and (checkpoint := checkpoint_to_resume(resume_from_checkpoint, self.args)):
            self.adastar = AdaSTaRState.load(checkpoint, self.problems.fingerprint)
        elif self.problems:
            self.adastar = AdaSTaRState.new(len(self.problems), self.problems.fingerprint, self.args.seed)
        return super().train(resume_from_checkpoint, *args, **kwargs)

    def _wordings(self) -> Iterable[Wording]:
        return chain((Wording.of(each, self.args.instruction) for each in self.problems or ()), super()._wordings())

    def get_train_dataloader(self) -> DataLoader:
        """With problems only its length is used, which makes an epoch as long as `SFTTrainer`'s."""
        if self.problems is None:
            return super().get_train_dataloader()
        rows: Any = range(self._mix.epoch_slots)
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
        if self.problems is not None:
            if self.state.global_step >= self.adastar.last_step:
                self._start_iteration()
            collate = self._get_collator_with_removed_columns(self.data_collator)
            rows = (self._mix.next_rows(self.adastar, self._train_batch_size) for _ in range(num_batches))
            epoch_iterator = map(collate, rows)
        return super().get_batch_samples(epoch_iterator, num_batches, device)

    def _start_iteration(self) -> None:
        state, args, step = self.adastar, self.args, self.state.global_step
        steps = min(args.steps_in(state.iteration + 1), self.state.max_steps - step)
        needed = self._mix.examples_needed(state, steps * self.get_total_train_batch_size(args))
        collected = self._teaching.next_iteration(state, needed, self.curriculum)
        if not collected.examples and not self._mix.has_given_rows:
            if step and args.save_strategy != "no":
                self._save_checkpoint(self.model_wrapped, None)
            raise RunError(f"Stopped at step {step}: {collected.why_empty(args.max_empty_iterations)}")
        state.begin_iteration(collected, last_step=step + steps)
        if self.is_world_process_zero() and not collected.examples:
            logger.warning(
                "Training %d steps on given rows alone: %s", steps, collected.why_empty(args.max_empty_iterations)
            )
        elif self.is_world_process_zero():
            self._rows.save(state.examples, state.iteration, self._examples_folder)
            for example in state.examples[: args.num_completions_to_print]:
                question = self._rows.problems[example.problem].text
                tqdm.write(f"--- Iteration {state.iteration}: {question}\n{example.text}")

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
        if self._eval_sets and self.args.eval_every_iteration:
            self.control.should_evaluate = True
            self.control.should_save |= self.args.load_best_model_at_end

    def evaluate(self, eval_dataset: Any = None, ignore_keys: Any = None, metric_key_prefix: str = "eval") -> Any:
        """`SFTTrainer`'s metrics, and the greedy, zero-shot `accuracy` on problems. Several sets add its mean."""
        if self.problems is None:
            return super().evaluate(eval_dataset, ignore_keys, metric_key_prefix)
        if isinstance(eval_dataset, str):
            sets = {"": self._eval_sets[f"_{eval_dataset}"]}
        else:
            sets = self._eval_sets if eval_dataset is None else self._read_eval(eval_dataset, self.args)
        if not sets:
            raise InputError("Evaluation needs an `eval_dataset`.")
        accuracies = {suffix: self._teaching.accuracy(problems) for suffix, (problems, _) in sets.items() if problems}
        metrics: dict[str, float] = {}
        for place, (suffix, (problems, rows)) in enumerate(sets.items(), 1):
            self._accuracy = {f"{metric_key_prefix}{suffix}_accuracy": accuracies[suffix]} if problems else {}
            if accuracies and place == len(sets):
                self._accuracy[f"{metric_key_prefix}_accuracy"] = sum(accuracies.values()) / len(accuracies)
            if rows is None:
                assert problems
                rows = self._rows.references(problems)
            metrics |= super().evaluate(rows, ignore_keys, metric_key_prefix + suffix)
        return metrics

    def evaluation_loop(self, *args: Any, **kwargs: Any) -> Any:
        output = super().evaluation_loop(*args, **kwargs)
        output.metrics.update(self._accuracy)
        self._accuracy = {}
        return output

    def _read_eval(self, datasets: Any, args: Any) -> EvalSets:
        named = {f"_{name}": each for name, each in datasets.items()} if isinstance(datasets, dict) else {"": datasets}
        config = replace(pick(ProblemConfig, vars(args)), max_problems=None, exclude=None)
        return {
            suffix: (self.problems and self._sorter.sort(rows, config).problems, self._sorter.with_completions(rows))
            for suffix, rows in named.items()
        }

    def _loss_rows(self) -> Any:
        """The evaluation sets, as `SFTTrainer` takes them."""
        sets = {suffix.removeprefix("_"): rows for suffix, (_, rows) in self._eval_sets.items()}
        if any(rows is None for rows in sets.values()):
            raise InputError(
                "`train_dataset` has no problems, so `eval_dataset` needs completions to measure the loss."
            )
        return sets.get("", sets or None)

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        if self.problems and self.args.should_save:
            self.adastar.save(Path(self._get_output_dir(trial), f"{PREFIX_CHECKPOINT_DIR}-{self.state.global_step}"))
        super()._save_checkpoint(model, trial)


class _IterationEnd(TrainerCallback):
    def __init__(self, trainer: AdaSTaRTrainer):
        self.trainer = trainer

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if state.global_step == self.trainer.adastar.last_step:
            self.trainer._end_iteration()
