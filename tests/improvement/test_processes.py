"""`improve` with its real processes."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
import torch
import yaml
from transformers import AutoModelForCausalLM

from tests.cli.test_launch import ENVIRONMENT
from tests.improvement.test_improve import problems
from trl_search.problems.config import INSTRUCTION

pytestmark = pytest.mark.launch


def test_zero3_on_two_ranks_resumes_after_a_kill_that_leaves_no_process_behind(model_dir, tmp_path):
    (tmp_path / "problems.jsonl").write_text("\n".join(map(json.dumps, problems(40))))
    zero3 = yaml.safe_load(Path("recipes/accelerate_configs/zero3.yaml").read_text())
    (tmp_path / "zero3.yaml").write_text(yaml.safe_dump(zero3 | {"mixed_precision": "no"}))
    on_cpu = {"bf16": False, "ddp_backend": "gloo", "dtype": "float32"}
    recipe = {"model_name_or_path": model_dir, "dataset_name": str(tmp_path / "problems.jsonl"), "use_peft": True}
    recipe |= {"max_completion_length": 16, "max_total_tokens": 1000, "instruction": INSTRUCTION}
    recipe |= {"accelerate_config": str(tmp_path / "zero3.yaml"), "num_processes": 2}
    recipe |= {"sft": on_cpu | {"learning_rate": 0.02, "save_steps": 1}, "dpo": on_cpu | {"max_steps": 2}}
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe | {"output_dir": str(out := tmp_path / "out")}))
    command = [sys.executable, "-m", "trl_search", "improve", "--config", tmp_path / "recipe.yaml"]

    first = subprocess.Popen(command, env=os.environ | ENVIRONMENT)
    while first.poll() is None and not list(out.glob("sft-1/checkpoint-*/trainer_state.json")):
        time.sleep(0.02)
    assert first.poll() is None
    stage = psutil.Process(first.pid).children(recursive=True)
    first.kill()
    first.wait()
    _, alive = psutil.wait_procs(stage, timeout=60)
    assert len(stage) >= 3 and not alive and not (out / "sft-1/adapter_config.json").exists()

    second = subprocess.run(command, env=os.environ | ENVIRONMENT, capture_output=True, text=True, timeout=900)
    assert second.returncode == 0, second.stderr[-6000:]
    assert "== build-1" not in second.stderr and "== sft-1: accelerate launch" in second.stderr
    assert len(list(out.glob("build-1/record/*/rollouts-*"))) == 2 and not list(out.glob("*/checkpoint-*"))
    # The reference of DPO is the adapter that it starts from.
    assert json.loads((out / "dpo-1/trainer_state.json").read_text())["log_history"][0]["loss"] == pytest.approx(
        0.693, abs=1e-3
    )
    trained, start = (
        AutoModelForCausalLM.from_pretrained(each).model.layers[0].mlp for each in (out / "model", model_dir)
    )
    assert not torch.equal(trained.up_proj.weight, start.up_proj.weight)
