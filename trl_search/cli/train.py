"""The commands that train. They take the options of `trl sft` and `trl dpo`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trl import DatasetMixtureConfig, ModelConfig, ScriptArguments, get_dataset

from trl_search.cli.arguments import RewardArguments, make_parser, parse
from trl_search.errors import InputError
from trl_search.options import as_dict, option
from trl_search.problems.sources.rows import open_rows


@dataclass
class ExtraArguments:
    eval_dataset_name: str | None = option(None, "Data to evaluate on, if it is not a split of `dataset_name`.")
    processor_kwargs: dict | str | None = option(
        None, "Options of a vision-language processor, as JSON. Use those that the data was made with."
    )


def run_dpo(argv: Sequence[str]) -> None:
    from trl_search.trainers.branch_dpo.config import BranchDPOConfig

    parser = make_parser("dpo", ScriptArguments, BranchDPOConfig, ModelConfig, DatasetMixtureConfig, ExtraArguments)
    script, args, model, mixture, extra = parse(parser, argv)

    from trl_search.trainers.branch_dpo.trainer import BranchDPOTrainer

    def load(name: str, config: str | None, split: str) -> Any:
        from datasets import load_dataset

        try:
            if Path(name).is_file():
                builder = Path(name).suffix.removeprefix(".").replace("jsonl", "json")
                return load_dataset(builder, data_files=name, split="train", streaming=script.dataset_streaming)
            return load_dataset(name, config, split=split, streaming=script.dataset_streaming)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot load the split {split!r} of {name}: {error}") from error

    _train(BranchDPOTrainer, load, script, args, model, mixture, extra)


def run_adastar(argv: Sequence[str]) -> None:
    from trl_search.trainers.adastar.config import AdaSTaRConfig

    options = ScriptArguments, AdaSTaRConfig, ModelConfig, DatasetMixtureConfig, ExtraArguments, RewardArguments
    script, args, model, mixture, extra, reward = parse(make_parser("adastar", *options), argv)

    from trl_search.trainers.adastar.trainer import AdaSTaRTrainer

    def load(name: str, config: str | None, split: str) -> Any:
        return open_rows(name, config, split, script.dataset_streaming)

    _train(AdaSTaRTrainer, load, script, args, model, mixture, extra, reward_func=reward.make())


def _train(
    trainer_type: Any, load: Any, script: Any, args: Any, model: Any, mixture: Any, extra: Any, **kwargs: Any
) -> None:
    from transformers import AutoProcessor
    from trl import get_peft_config, get_quantization_config

    if model.model_name_or_path is None:
        raise InputError("`--model_name_or_path` is required.")
    if not script.dataset_name and not mixture.datasets:
        raise InputError("`--dataset_name` is required.")
    splits = get_dataset(mixture) if mixture.datasets else None

    def split(name: str) -> Any:
        return splits[name] if splits else load(script.dataset_name, script.dataset_config, name)

    eval_dataset = None
    if extra.eval_dataset_name:
        eval_dataset = load(extra.eval_dataset_name, None, script.dataset_test_split)
    elif args.eval_strategy != "no":
        if not splits and Path(script.dataset_name).is_file():
            raise InputError(
                f"{script.dataset_name} is one file, with no split to evaluate on. Give `--eval_dataset_name`."
            )
        eval_dataset = split(script.dataset_test_split)

    source = {"revision": model.model_revision, "trust_remote_code": args.trust_remote_code}
    loading = {**source, "attn_implementation": model.attn_implementation, "dtype": model.dtype}
    args.model_init_kwargs = loading | (args.model_init_kwargs or {})
    if processor_kwargs := as_dict(extra, "processor_kwargs"):
        kwargs["processing_class"] = AutoProcessor.from_pretrained(
            model.model_name_or_path, **source, **processor_kwargs
        )
    trainer = trainer_type(
        model.model_name_or_path,
        args=args,
        train_dataset=split(script.dataset_train_split),
        eval_dataset=eval_dataset,
        quantization_config=get_quantization_config(model),
        peft_config=get_peft_config(model),
        **kwargs,
    )
    if script.ignore_bias_buffers:
        masks = [name for name, buffer in trainer.model.named_buffers() if str(buffer.dtype) == "torch.bool"]
        trainer.model._ddp_params_and_buffers_to_ignore = masks

    trainer.train(resume_from_checkpoint=_checkpoint(args))
    trainer.save_model(args.output_dir)
    if args.push_to_hub:
        trainer.push_to_hub(dataset_name=script.dataset_name)
    trainer.accelerator.print(f"Saved the model in {args.output_dir}.")
    trainer.end()


def _checkpoint(args: Any) -> str | None:
    """`--resume_from_checkpoint latest` starts afresh if there is none yet, which suits a job that may be requeued."""
    if args.resume_from_checkpoint != "latest":
        return args.resume_from_checkpoint
    # The trainer's state is written last, so a checkpoint without it was interrupted.
    whole = [path.parent for path in Path(args.output_dir).glob("checkpoint-*/trainer_state.json")]
    return str(max(whole, key=lambda path: int(path.name.rpartition("-")[2]))) if whole else None
