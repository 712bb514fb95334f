"""Whole steps of `SearchGRPOTrainer` and `GRPOTrainer` on word problems, each in a process of its own."""

import argparse
import tempfile
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import trl
from datasets import Dataset

import trl_search
from benchmarks.hardware import DTYPE, TRAINING
from benchmarks.speed.steps import QUIET, Clock, give_trl_our_head, in_own_process, peak_gib
from trl_search.problems.config import ProblemConfig
from trl_search.problems.reader import ProblemReader
from trl_search.trainers.live_engine import colocating

GROUP = 8
ENTRIES = {
    "trl": {},
    "trl, continuous batching": {"use_transformers_continuous_batching": True},
    "ours": {},
}


def set_share_reward(completions, is_dead, **columns):
    """Makes the chosen groups dead and all others live, whatever was sampled."""
    return [0.0 if dead else float(place % 2) for place, dead in enumerate(is_dead)]


def load_prompts(args):
    problems = ProblemReader(args.problems, ProblemConfig(max_problems=args.steps * args.prompts))
    rows = [{"prompt": each.messages, "answer": str(each.answer)} for each in problems if not each.skipped]
    share = args.dead or 0
    dead = [int((number + 1) * share) > int(number * share) for number in range(len(rows))]
    return Dataset.from_list(rows).add_column("is_dead", dead)


def measure(entry, args):
    if entry != "ours":
        give_trl_our_head()
    package, name = (trl_search, "SearchGRPO") if entry == "ours" else (trl, "GRPO")
    vllm = {"use_vllm": True, "vllm_mode": "colocate", "vllm_max_model_length": 1024} if args.vllm else {}
    with tempfile.TemporaryDirectory() as folder:
        config = getattr(package, f"{name}Config")(
            folder,
            **TRAINING | QUIET | ENTRIES[entry] | vllm | {"logging_strategy": "steps", "logging_steps": 1},
            model_init_kwargs={"dtype": DTYPE},
            num_generations=GROUP,
            per_device_train_batch_size=args.batch_size,
            gradient_accumulation_steps=args.prompts * GROUP // args.batch_size,
            max_steps=args.steps,
            max_completion_length=args.length,
            temperature=0.8,
            shuffle_dataset=False,
            gradient_checkpointing=False,
        )
        reward, clock = trl_search.answer_reward if args.dead is None else set_share_reward, Clock()
        # So that TRL's vLLM gets the device's best precision too.
        with colocating(SimpleNamespace(device=config.device, vllm_kwargs=None)) if args.vllm else nullcontext():
            trainer = getattr(package, f"{name}Trainer")(
                args.model, reward, config, load_prompts(args), callbacks=[clock]
            )
        trainer.train()
    steps = trainer.state.log_history[: args.steps]
    dead, length = (
        np.mean([step[key] for step in steps]) for key in ("frac_reward_zero_std", "completions/mean_length")
    )
    return clock.seconds / args.steps, dead, length, peak_gib()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--prompts", type=int, default=4, help=f"In a step, each with {GROUP} rollouts.")
    parser.add_argument("--batch_size", type=int, default=8)
    parser.add_argument("--steps", type=int, default=2)
    parser.add_argument("--length", type=int, default=192)
    parser.add_argument("--dead", type=float, help="Set the share of dead groups. By default the answers decide.")
    parser.add_argument("--vllm", action="store_true", help="Every entry samples with colocated vLLM.")
    parser.add_argument("--entries", nargs="+", default=list(ENTRIES), choices=ENTRIES)
    args = parser.parse_args()
    first = None
    for entry in args.entries:
        seconds, dead, length, peak = in_own_process(measure, entry, args)
        first = first or seconds
        print(
            f"== {entry}: {seconds:.1f} s a step, {first / seconds:.2f}x, {dead:.0%} of groups dead, "
            f"{length:.0f} tokens a rollout, peak {peak:.1f} GiB",
            flush=True,
        )


if __name__ == "__main__":
    main()
