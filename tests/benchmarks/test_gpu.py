"""`make test-gpu` at toy size: it runs, its checks can fail, and it skips what it has no room or time for."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from benchmarks.gpu import grpo, run, sampling, training
from benchmarks.gpu.models import REAL, TOY, random_model
from trl_search.engines.transformers import TransformersEngine
from trl_search.packing.cpu_attention import CPUPathAttention

LENGTH = max(TOY.lengths)
GIB = 2**30


def test_the_command_passes_at_toy_size_with_a_given_interpreter():
    command = ["make", "test-gpu", f"GPU_PYTHON={sys.executable}", "GPU_FLAGS=--toy"]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"MAKEFLAGS": ""})
    assert result.returncode == 0 and "6 passed, 0 FAILED, 0 skipped" in result.stdout, result.stdout + result.stderr
    assert result.stdout.count("x the speed") == 6


def test_an_engine_that_reads_an_eighth_of_the_prompt_wrongly_fails(monkeypatch):
    class Faulty(TransformersEngine):
        def submit(self, request):
            return super().submit(replace(request, ids=[9] * (LENGTH // 8) + request.ids[LENGTH // 8 :]))

    monkeypatch.setattr(sampling, "TransformersEngine", Faulty)
    verdict, report = run.run_case(sampling, TOY, LENGTH, "sdpa")
    assert verdict == "FAILED" and "fall short" in report


def test_packing_that_loses_the_gradient_of_shared_keys_fails(monkeypatch):
    backward = CPUPathAttention.backward

    def faulty(ctx, grad):
        query_grad, key_grad, *rest = backward(ctx, grad)
        key_grad[:, :, LENGTH : LENGTH + LENGTH // 2] = 0
        return query_grad, key_grad, *rest

    monkeypatch.setattr(CPUPathAttention, "backward", staticmethod(faulty))
    verdict, report = run.run_case(training, TOY, LENGTH, "sdpa")
    assert verdict == "FAILED" and "gradients differ" in report


def test_grpo_that_leaves_out_a_live_row_fails(monkeypatch):
    monkeypatch.setattr("trl_search.trainers.grpo.exact.is_live", lambda batch: batch["advantages"] > 0)
    verdict, report = run.run_case(grpo, TOY, LENGTH, "sdpa")
    assert verdict == "FAILED" and "gradients differ" in report


def test_a_trainer_that_falls_back_to_padding_fails():
    model = random_model(TOY)
    model.config.attention_dropout = 0.1
    assert training.run(model, TOY, LENGTH) == (False, "the trainer did not pack; its warning says why")


def test_with_no_time_left_all_is_skipped_and_that_is_no_pass(capsys):
    assert run.main(["--toy"], seconds=0) == 1 and "0 passed, 0 FAILED, 6 skipped" in capsys.readouterr().out


@pytest.mark.parametrize(("free", "cases"), [(15, 2), (23, 2), (39, 3), (47, 4), (78, 4)])
def test_what_runs_on_each_size_of_gpu_is_what_the_manual_says(free, cases):
    reasons = [
        run.why_skip(case, shape, 8000, free * GIB, 1e14, 420) for shape in REAL for case in (sampling, training)
    ]
    assert [reason is None for reason in reasons] == [True] * cases + [False] * (4 - cases), reasons


def test_the_count_of_parameters_is_the_models():
    weights = [weight for weight in random_model(TOY).parameters() if weight.ndim == 2]
    assert sum(map(torch.numel, weights)) == TOY.parameters
