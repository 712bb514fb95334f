"""Two real ranks end with `GRPOTrainer`'s weights, and with the same beliefs as each other."""

import sys

import pytest
import torch
from accelerate.utils import gather_object
from safetensors.torch import load_file

from tests import tiny
from tests.cli.test_launch import launch, succeeded, thorough
from tests.trainers.grpo.twins import OPTIONS, Ours, Theirs, prompts, reward
from trl_search import SearchGRPOConfig, SearchGRPOTrainer

LIVE = [0, 1, 1, 0] + [0, 0, 1, 1] + [0, 0, 0, 0] + [1, 1, 0, 0]
"""A step takes four prompts, two for each rank. So in turn one rank, and both, have no live group."""


def on_each_rank(model, folder, setup):
    options = OPTIONS | {"gradient_accumulation_steps": 2, "max_steps": 8, "num_iterations": 2, "ddp_backend": "gloo"}
    options |= {"use_cpu": setup == "ddp", "optim": "adamw_torch", "learning_rate": 1e-3, "adam_epsilon": 1e-4}
    for kind in (Theirs, Ours):
        trainer = kind(model, reward, kind.config(f"{folder}/{kind.__name__}", **options), prompts(LIVE))
        trainer.train()
        trainer.save_model()
    assert [entry["groups/dead"] for entry in trainer.state.log_history[:8:2]] == [0.5, 0.5, 1.0, 0.5]

    options |= {"max_steps": 2, "num_iterations": 1, "choose_prompts": True, "screening_rollouts": 3}
    trainer = SearchGRPOTrainer(model, tiny.coin_reward, SearchGRPOConfig(folder, **options), prompts([1] * 7))
    trainer.train()
    first, second = gather_object([trainer.plan.beliefs.wins.tolist()])
    assert first == second and any(first)


@pytest.mark.launch
@pytest.mark.parametrize("setup", ["ddp", thorough("zero3")])
def test_two_ranks(setup, model_dir, tmp_path):
    succeeded(launch(setup, model_dir, tmp_path, setup, module="tests.trainers.grpo.test_ranks"))
    start, theirs, ours = (
        load_file(f"{each}/model.safetensors") for each in (model_dir, tmp_path / "Theirs", tmp_path / "Ours")
    )
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)
    assert (ours["lm_head.weight"] - start["lm_head.weight"]).abs().max() > 1e-3


if __name__ == "__main__":
    from trl_search import __main__ as entry

    entry.main = lambda: on_each_rank(*sys.argv[1:])
    entry.run()
