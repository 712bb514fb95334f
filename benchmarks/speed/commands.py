"""Seconds that each command takes, and its Python equivalent once imported, with the clock task's model."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from datasets import Dataset
from huggingface_hub import constants

from benchmarks.hardware import DEVICE
from benchmarks.learning.clock import task
from tests.exports import hub
from tests.stand_in import serve
from trl_search import (
    AdaSTaRConfig,
    AdaSTaRTrainer,
    BranchDPOConfig,
    BranchDPOTrainer,
    DifficultyConfig,
    EvalConfig,
    SearchConfig,
    SearchDatasetBuilder,
    SearchGRPOConfig,
    SearchGRPOTrainer,
    SearchRun,
    answer_reward,
    compare,
)


def jobs(model: str, problems: str, count: int, out: Path) -> dict:
    """For each command, its arguments and the call that does the same, if there is one."""
    search = {"max_problems": count, **task.OPTIONS}
    train = {"max_steps": max(1, count // 50), "use_cpu": DEVICE == "cpu", "report_to": "none"}
    groups = train | {"per_device_train_batch_size": 64}
    builder, data = SearchDatasetBuilder(model), str(out / "build")

    def flags(name, dataset=problems, **options):
        options |= {"model_name_or_path": model, "dataset_name": dataset, "output_dir": out / f"{name}-command"}
        return [word for key, value in options.items() for word in (f"--{key}", str(value))]

    def grpo():
        rows = Dataset.from_json(problems).take(count)
        rows = rows.map(lambda row: {"prompt": [{"role": "user", "content": row["problem"]}]})
        config = SearchGRPOConfig(out / "g", max_completion_length=search["max_completion_length"], **groups)
        trained(SearchGRPOTrainer(model, answer_reward, config, rows))

    def trained(trainer):
        trainer.train()
        trainer.save_model()

    return {
        "build": (
            flags("build", max_rollouts=5, **search),
            lambda: builder.build(problems, SearchConfig(data, max_rollouts=5, **search)),
        ),
        "filter": (flags("filter", **search), lambda: builder.filter(problems, DifficultyConfig(out / "f", **search))),
        "eval": (flags("eval", **search), lambda: builder.evaluate(problems, EvalConfig(out / "e", **search))),
        "compare": ([out / "e", out / "eval-command"], lambda: compare(out / "e", out / "eval-command")),
        "export": ([data, "--max_pairs", "4"], lambda: SearchRun(data).export(max_pairs=4)),
        "report": ([data], lambda: SearchRun(data).export()),
        "push": (
            [data, "--hub_dataset_id", "command"],
            lambda: SearchRun(data).push_to_hub("python"),
        ),
        "sft": (flags("sft", data, dataset_config="sft", use_peft=True, **train), None),
        "merge": (["--model_name_or_path", out / "sft-command", "--output_dir", out / "merged"], None),
        "grpo": (flags("grpo", **search, **groups), grpo),
        "dpo": (
            flags("dpo", data, dataset_config="dpo", **train),
            lambda: trained(
                BranchDPOTrainer(model, args=BranchDPOConfig(out / "d", **train), train_dataset=SearchRun(data).dpo)
            ),
        ),
        "adastar": (
            flags("adastar", **search, **train),
            lambda: trained(AdaSTaRTrainer(model, AdaSTaRConfig(out / "a", **search, **train), None, problems)),
        ),
        # In Python too, its stages are commands.
        "improve": (flags("improve", max_total_tokens=100 * count, **search | {"max_problems": max(50, count)}), None),
    }


@contextmanager
def stand_in_hub():
    """`push` goes to the tests' Hub on loopback, so its time is the client's share."""
    hub.PART_SIZE = 2**24
    with serve(hub.Hub()) as url:
        os.environ |= {"HF_ENDPOINT": url, "HF_TOKEN": hub.TOKEN, "HF_HUB_DISABLE_XET": "1"}
        constants.ENDPOINT, constants.HF_HUB_DISABLE_XET = url, True
        constants.HUGGINGFACE_CO_URL_TEMPLATE = url + "/{repo_id}/resolve/{revision}/{filename}"
        yield


def seconds(function, *args, **kwargs) -> float:
    started = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--problems", type=int, nargs="+", default=[10, 1000])
    args = parser.parse_args()
    model, problems = str(args.folder / "model"), str(args.folder / "narrow-train.jsonl")
    for count in args.problems:
        with tempfile.TemporaryDirectory() as out, stand_in_hub():
            for name, (flags, call) in jobs(model, problems, count, Path(out)).items():
                python = f", Python {seconds(call):.1f} s" if call else ""
                command = [sys.executable, "-m", "trl_search", name, *flags]
                shell = seconds(subprocess.run, command, check=True, capture_output=True)
                print(f"== {name}, {count} problems: command {shell:.1f} s{python}", flush=True)


if __name__ == "__main__":
    main()
