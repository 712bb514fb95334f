"""`AdaSTaRTrainer` against `SFTTrainer` on chats that are not problems, from the constructor to the last step."""

import argparse
import json
import tempfile
import time
from pathlib import Path

import trl
from datasets import Dataset

import trl_search
from benchmarks.hardware import DTYPE, TRAINING
from benchmarks.speed.steps import QUIET, give_trl_our_head, in_own_process, peak_gib


def load_chats(args):
    """GSM8K's solutions without their marked answers."""
    rows = list(map(json.loads, args.gsm8k.read_text(encoding="utf-8").splitlines()))[: args.rows]
    turns = [(row["question"], row["answer"].partition("####")[0].replace("answer", "result")) for row in rows]
    chats = [[{"role": "user", "content": asked}, {"role": "assistant", "content": said}] for asked, said in turns]
    return Dataset.from_dict({"messages": chats})


def measure(is_ours, args):
    if not is_ours:
        give_trl_our_head()
    chats, started = load_chats(args), time.perf_counter()
    trainer_type = trl_search.AdaSTaRTrainer if is_ours else trl.SFTTrainer
    with tempfile.TemporaryDirectory() as folder:
        config = (trl_search.AdaSTaRConfig if is_ours else trl.SFTConfig)(
            folder,
            **TRAINING | QUIET,
            model_init_kwargs={"dtype": DTYPE},
            per_device_train_batch_size=args.batch_size,
            max_steps=args.steps,
            gradient_checkpointing=False,
            pad_to_multiple_of=None,
            padding_free=args.padding_free,
            max_length=None,
        )
        trainer = trainer_type(args.model, config, train_dataset=chats)
        ready = time.perf_counter()
        trainer.train()
    assert not is_ours or trainer.problems is None
    return ready - started, time.perf_counter() - started, peak_gib()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gsm8k", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rows", type=int, default=5000)
    parser.add_argument("--steps", type=int, default=4)
    parser.add_argument("--batch_size", type=int, default=4)
    parser.add_argument("--padding_free", action="store_true")
    args = parser.parse_args()
    for name, is_ours in (("SFTTrainer", False), ("AdaSTaRTrainer", True)):
        start_up, seconds, peak = in_own_process(measure, is_ours, args)
        print(f"== {name}: {seconds:.1f} s, of which {start_up:.1f} s to start; peak {peak:.1f} GiB", flush=True)


if __name__ == "__main__":
    main()
