"""The commands that train. They take the options of `trl sft`, `trl dpo` and `trl grpo`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from trl import DatasetMixtureConfig, ModelConfig, ScriptArguments, get_dataset

from trl_search.cli.arguments import make_parser, parse
from trl_search.cli.training_data import ProblemArguments, load_prompts, load_rows
from trl_search.engines.config import EngineConfig
from trl_search.engines.model import ModelSource
from trl_search.errors import InputError
from trl_search.options import as_dict, option
from trl_search.problems.sources.rows import open_rows
from trl_search.rewards.answer import answer_reward
from trl_search.rewards.arguments import RewardArguments
from trl_search.rewards.identity import import_function

Load = Callable[[str, str | None, str, bool], Any]
"""From a dataset's name, config and split, and whether to stream it, to its rows."""


@dataclass
class ExtraArguments:
    eval_dataset_name: str | None = option(None, "Data to evaluate on, if it is not a split of `dataset_name`.")
    processor_kwargs: dict | str | None = option(
        None, "Options of a vision-language processor, as JSON. Use those that the data was made with."
    )


def parser_of(command: str) -> Any:
    from trl.scripts.grpo import GRPOScriptArguments

    from trl_search.trainers.adastar.config import AdaSTaRConfig
    from trl_search.trainers.branch_dpo.config import BranchDPOConfig
    from trl_search.trainers.grpo.config import SearchGRPOConfig
    from trl_search.trainers.lengths import DefaultLength
    from trl_search.trainers.sft_config import PackedSFTConfig

    common = ModelConfig, DatasetMixtureConfig, ExtraArguments
    options = {
        "sft": (ScriptArguments, PackedSFTConfig, *common),
        "dpo": (ScriptArguments, BranchDPOConfig, *common),
        "adastar": (ScriptArguments, AdaSTaRConfig, *common, RewardArguments),
        "grpo": (GRPOScriptArguments, SearchGRPOConfig, *common, RewardArguments, ProblemArguments),
    }
    parser = make_parser(command, *options[command])
    if command == "sft":  # So that the trainer can leave a run's solutions whole.
        parser.set_defaults(max_length=DefaultLength(PackedSFTConfig.max_length))
    return parser


def run_sft(argv: Sequence[str]) -> None:
    options = parse(parser_of("sft"), argv)

    from trl_search.trainers.sft import PackedSFTTrainer

    _train(PackedSFTTrainer, load_rows, options)


def run_dpo(argv: Sequence[str]) -> None:
    options = parse(parser_of("dpo"), argv)

    from trl_search.trainers.branch_dpo.trainer import BranchDPOTrainer

    _train(BranchDPOTrainer, load_rows, options)


def run_adastar(argv: Sequence[str]) -> None:
    *options, reward = parse(parser_of("adastar"), argv)

    from trl_search.trainers.adastar.trainer import AdaSTaRTrainer

    _train(AdaSTaRTrainer, open_rows, options, reward_func=reward.make())


def run_grpo(argv: Sequence[str]) -> None:
    *options, reward, reading = parse(parser_of("grpo"), argv)

    from trl_search.trainers.grpo.trainer import SearchGRPOTrainer

    script, args, model, mixture, _ = options
    named = [*(script.reward_funcs or ()), *(reward.make() or ())]
    rewards = [*filter(None, [script.reward_model_name_or_path]), *map(_grpo_reward, named)]
    rewards = rewards or [answer_reward]

    def load(name: str, config: str | None, split: str, streaming: bool) -> Any:
        engine = EngineConfig(model_revision=model.model_revision, trust_remote_code=args.trust_remote_code)
        is_training = (name, split) == (script.dataset_name, script.dataset_train_split)
        own = reading if is_training else replace(reading, max_problems=None, exclude=None)
        source = ModelSource(model.model_name_or_path, engine)
        return load_prompts(name, config, split, streaming, reading=own, model=source, rewards=rewards)

    if mixture.datasets and reading != ProblemArguments():
        raise InputError("A mixture of `datasets` is taken as it is. The options for problems need `--dataset_name`.")
    _train(SearchGRPOTrainer, load, options, reward_funcs=rewards)


def _grpo_reward(name: Any) -> Any:
    """`trl grpo` knows TRL's own rewards by their bare names."""
    import trl.rewards

    if name == "get_soft_overlong_punishment":
        return trl.rewards.get_soft_overlong_punishment(max_completion_len=1280, soft_punish_cache=256)
    if not isinstance(name, str):
        return name
    return getattr(trl.rewards, name) if hasattr(trl.rewards, name) else import_function(name)


def _train(trainer_type: Any, load: Load, options: Sequence[Any], **kwargs: Any) -> None:
    from transformers import AutoProcessor
    from trl import get_peft_config, get_quantization_config

    script, args, model, mixture, extra = options
    if model.model_name_or_path is None:
        raise InputError("`--model_name_or_path` is required.")
    source = {"revision": model.model_revision, "trust_remote_code": args.trust_remote_code}
    loading = {**source, "attn_implementation": model.attn_implementation, "dtype": model.dtype}
    args.model_init_kwargs = loading | (args.model_init_kwargs or {})
    kwargs |= _datasets(load, script, mixture, extra, evaluates=args.eval_strategy != "no")
    if processor_kwargs := as_dict(extra, "processor_kwargs"):
        kwargs["processing_class"] = AutoProcessor.from_pretrained(
            model.model_name_or_path, **source, **processor_kwargs
        )
    trainer = trainer_type(
        model.model_name_or_path,
        args=args,
        quantization_config=get_quantization_config(model),
        peft_config=get_peft_config(model),
        **kwargs,
    )
    if script.ignore_bias_buffers:
        masks = [name for name, buffer in trainer.model.named_buffers() if str(buffer.dtype) == "torch.bool"]
        trainer.model._ddp_params_and_buffers_to_ignore = masks

    trainer.train(resume_from_checkpoint=_checkpoint(args))
    trainer.save_model(args.output_dir)
    trainer.save_state()
    if args.push_to_hub:
        trainer.push_to_hub(dataset_name=script.dataset_name)
    trainer.accelerator.print(f"Saved the model in {args.output_dir}.")
    # A colocated vLLM destroys the process group at exit, and fails if it is gone.
    if not (getattr(args, "use_vllm", False) and args.vllm_mode == "colocate"):
        trainer.end()


def _datasets(load: Load, script: Any, mixture: Any, extra: Any, evaluates: bool) -> dict[str, Any]:
    if not script.dataset_name and not mixture.datasets:
        raise InputError("`--dataset_name` is required.")
    splits = get_dataset(mixture) if mixture.datasets else None

    def split(name: str) -> Any:
        if splits:
            return splits[name]
        return load(script.dataset_name, script.dataset_config, name, script.dataset_streaming)

    eval_dataset = None
    if extra.eval_dataset_name:
        eval_dataset = load(extra.eval_dataset_name, None, script.dataset_test_split, script.dataset_streaming)
    elif evaluates:
        if not splits and Path(script.dataset_name).is_file():
            raise InputError(
                f"{script.dataset_name} is one file, with no split to evaluate on. Give `--eval_dataset_name`."
            )
        eval_dataset = split(script.dataset_test_split)
    return {"train_dataset": split(script.dataset_train_split), "eval_dataset": eval_dataset}


def _checkpoint(args: Any) -> str | None:
    """`--resume_from_checkpoint latest` starts afresh if there is none yet, which suits a job that may be requeued."""
    if args.resume_from_checkpoint != "latest":
        return args.resume_from_checkpoint
    # The trainer's state is written last, so a checkpoint without it was interrupted.
    whole = [path.parent for path in Path(args.output_dir).glob("checkpoint-*/trainer_state.json")]
    return str(max(whole, key=lambda path: int(path.name.rpartition("-")[2]))) if whole else None
