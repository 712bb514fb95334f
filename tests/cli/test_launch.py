"""Two real processes under `accelerate launch`, with the recipes' own accelerate configs."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM

from tests import tiny
from tests.fakes import builder, problems
from trl_search import SearchConfig, SearchRun
from trl_search.cli import main

pytestmark = pytest.mark.launch
ENVIRONMENT = {
    "DS_ACCELERATOR": "cpu",
    "CUDA_VISIBLE_DEVICES": "",
    "GLOO_SOCKET_IFNAME": "lo",
    "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
}


def thorough(*values):
    return pytest.param(*values, marks=pytest.mark.thorough)


def only_rank_zero_succeeds(completions, **columns):
    return tiny.coin_reward(completions) if os.environ.get("RANK", "0") == "0" else [0.0]


def rank_one_dies(completions, **columns):
    if os.environ.get("RANK") == "1" and "DIE" in os.environ:
        os._exit(9)
    return tiny.coin_reward(completions)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def launch(config, *words, processes=2, module="trl_search", **environment):
    command = f"accelerate launch --config_file recipes/accelerate_configs/{config}.yaml --mixed_precision no".split()
    module = "tests.cli.fsdp_on_cpu" if config == "fsdp2" else module
    command += ["--num_processes", processes, "--main_process_port", free_port(), "-m", module, *words]
    return subprocess.run(
        list(map(str, command)),
        env=os.environ | ENVIRONMENT | environment,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=600,
    )


def succeeded(result):
    assert result.returncode == 0, result.stdout[-6000:]
    return result.stdout


def search_flags(model_dir, folder, count):
    (folder / "problems.jsonl").write_text("\n".join(map(json.dumps, problems(count))))
    flags = ["--model_name_or_path", model_dir, "--dataset_name", folder / "problems.jsonl", "--dtype", "float32"]
    return [*flags, "--max_completion_length", 60, "--reward_func", "tests.cli.test_launch.rank_one_dies"]


def test_a_build_survives_a_dead_rank_and_a_change_in_the_number_of_processes(model_dir, tmp_path):
    flags = ["build", *search_flags(model_dir, tmp_path, 3), "--no_stop_early"]
    assert launch("ddp", *flags, "--output_dir", tmp_path / "two", "--max_rollouts", 5, DIE="1").returncode != 0
    output = succeeded(launch("ddp", *flags, "--output_dir", tmp_path / "two", "--max_rollouts", 5))
    assert output.count(" of 3 problems, with") == 1 and len(list((tmp_path / "two").glob("record/*/rollouts-*"))) == 2
    for name in ("two", "one"):
        main([*map(str, flags), "--output_dir", str(tmp_path / name), "--max_rollouts", "9"])
    assert SearchRun(tmp_path / "two").rollouts.to_list() == SearchRun(tmp_path / "one").rollouts.to_list()


@pytest.mark.parametrize("command", [thorough("filter"), "eval"])
def test_a_rank_with_no_problem_waits_for_the_other(command, model_dir, tmp_path):
    succeeded(launch("ddp", command, *search_flags(model_dir, tmp_path, 1), "--output_dir", tmp_path / "run"))
    assert SearchRun(tmp_path / "run").stats["problems"] == 1


@pytest.mark.parametrize(("ending", "code"), [("print('done')", 0), ("sys.exit(3)", 3)])
def test_only_a_finished_rank_skips_the_teardown_in_which_gloo_may_abort(ending, code):
    script = f"""
import atexit, os, sys, trl_search.__main__ as entry
class Thread:
    def __del__(self, write=os.write): write(1, b'teardown')
def command():
    atexit.register(print, 'closed')
    {ending}
thread, entry.main = Thread(), command
entry.run()
"""
    environment = os.environ | {"WORLD_SIZE": "2"}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert (result.returncode, "closed" in result.stdout, "teardown" in result.stdout) == (code, True, code != 0)


@pytest.mark.parametrize("config", ["cpu", thorough("single_gpu")])
def test_one_process_runs_a_recipe(config, model_dir, tmp_path):
    recipe = ["--config", "recipes/fastmcts/smollm2-360m-cpu/build.yaml", *search_flags(model_dir, tmp_path, 2)]
    succeeded(launch(config, "build", *recipe, "--output_dir", tmp_path / "run", processes=1))
    assert SearchRun(tmp_path / "run").stats["problems"] == 2


def sbatch(folder, srun, nodes, gpus, *words):
    """Slurm's two commands are stand-ins that stay on this machine."""
    for name, body in {"scontrol": "echo 127.0.0.1; echo 127.0.0.1", "srun": srun}.items():
        (folder / name).write_text(f"#!/bin/bash\n{body}\n")
        (folder / name).chmod(0o755)
    slurm = {"JOB_NODELIST": "a,b", "JOB_NUM_NODES": nodes, "GPUS_PER_NODE": gpus, "JOB_ID": free_port()}
    environment = os.environ | ENVIRONMENT | {f"SLURM_{name}": str(value) for name, value in slurm.items()}
    return subprocess.run(
        ["bash", "recipes/slurm/launch.sbatch", "ddp", *map(str, words)],
        env=environment | {"PATH": f"{folder}:{ENVIRONMENT['PATH']}"},
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        timeout=300,
    )


def test_the_slurm_script_joins_two_nodes(model_dir, tmp_path):
    srun, folder = 'shift; SLURM_NODEID=1 "$@" & SLURM_NODEID=0 "$@" && wait $!', tmp_path / "a run"
    succeeded(sbatch(tmp_path, srun, 2, 1, "eval", *search_flags(model_dir, tmp_path, 3), "--output_dir", folder))
    assert SearchRun(folder).stats["problems"] == 3 and len(list(folder.glob("record/*/rollouts-*"))) == 2


@pytest.mark.parametrize(
    ("words", "outcome"),
    [
        ("--config recipes/difficulty/qwen2.5-vl-72b/filter.yaml", "--num_processes 2 "),
        ("--config=recipes/difficulty/qwen2.5-vl-72b/filter.yaml --vllm_tensor_parallel_size 4", "--num_processes 4 "),
        ("--config recipes/difficulty/qwen2.5-vl-7b/filter.yaml", "--num_processes 16 "),
        ("--use_vllm", "--num_processes 16 "),
        ("--vllm_tensor_parallel_size=16", "does not divide a node's 8 GPUs"),
    ],
)
def test_the_slurm_script_starts_as_many_processes_as_the_gpus_allow(words, outcome, tmp_path):
    result = sbatch(tmp_path, 'echo "$@"', 2, 8, "filter", *words.split())
    assert outcome in result.stdout and (result.returncode == 0) == ("--num_processes" in result.stdout)


SETUPS = [
    ("adastar", "zero3", False),
    ("dpo", "zero2", True),
    ("dpo", "fsdp2", True),
    thorough("adastar", "ddp", False),
    thorough("adastar", "zero2", False),
    thorough("adastar", "zero3", True),
    thorough("dpo", "ddp", False),
    thorough("dpo", "zero3", False),
    thorough("dpo", "fsdp2", False),
]
"""DPO with LoRA under ZeRO-3 is a stage in the test of `improve`."""


@pytest.mark.parametrize(("command", "config", "lora"), SETUPS)
def test_trainers_save_resume_and_reload(command, config, lora, model_dir, tmp_path):
    flags = ["--model_name_or_path", model_dir, "--output_dir", tmp_path / "out", "--resume_from_checkpoint", "latest"]
    flags += "--bf16 false --ddp_backend gloo --report_to none --save_steps 1 --max_steps 3 --logging_steps 1".split()
    flags += "--learning_rate 1e-2 --per_device_train_batch_size 2".split()
    flags += ["--use_cpu"] * ("zero" not in config) + ["--use_peft"] * lora
    if command == "adastar":
        flags += [*search_flags(model_dir, tmp_path, 15)[2:4], "--eval_dataset_name", tmp_path / "problems.jsonl"]
        with (tmp_path / "problems.jsonl").open("a") as file:  # Rows that are trained on as given.
            file.writelines(f"\n{json.dumps({'text': f'Town {n} is old.'})}" for n in range(7))
        flags += "--initial_steps 2 --max_completion_length 40".split()
        flags += ["--reward_func", "tests.cli.test_launch.only_rank_zero_succeeds"]
    else:
        builder(model_dir).build(problems(3), SearchConfig(tmp_path / "data"))
        flags += ["--dataset_name", tmp_path / "data", "--dataset_config", "dpo", "--group_by_problem"]

    def train():
        has_dropout = lora and command == "adastar"  # DPO turns it off.
        assert ("without shared-prefix packing" in succeeded(launch(config, command, *flags))) == has_dropout
        return (AutoPeftModelForCausalLM if lora else AutoModelForCausalLM).from_pretrained(tmp_path / "out")

    whole = train()
    assert (tmp_path / "out" / "checkpoint-1" / "pytorch_model_fsdp.bin").exists() == (config == "fsdp2")
    for step in (2, 3):  # As a kill in the middle of saving would leave them.
        (tmp_path / "out" / f"checkpoint-{step}" / "trainer_state.json").unlink()
    first = (tmp_path / "out" / "checkpoint-1" / "trainer_state.json").stat().st_mtime
    torch.testing.assert_close(train().state_dict(), whole.state_dict())
    assert (tmp_path / "out" / "checkpoint-1" / "trainer_state.json").stat().st_mtime == first
    ids = torch.tensor([[20, 30, 40]])
    assert not torch.allclose(whole(ids).logits, AutoModelForCausalLM.from_pretrained(model_dir)(ids).logits)
