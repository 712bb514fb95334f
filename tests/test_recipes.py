"""The large recipes against the hardware that their README names, by arithmetic, and how their stages connect."""

import math
import re
from pathlib import Path

import pytest
import yaml

from benchmarks.gpu.models import REAL, Shape

GIB = 2**30
USABLE_GIB = {24: 22, 40: 39, 80: 79}
RECIPES = {str(path.relative_to("recipes").with_suffix("")): path for path in Path("recipes").glob("*/*/*.yaml")}
LARGE = sorted(name for name in RECIPES if "-cpu/" not in name)
# By folder: the language model's shape, and all parameters.
MODELS = {
    "llama-3.2-3b": (Shape("", 3072, 8192, 24, 8, 128256), 3.21e9),
    "qwen2.5-3b": (Shape("", 2048, 11008, 16, 2, 151936, layers=36), 3.09e9),
    "qwen2.5-7b": (REAL[1], 7.62e9),
    "qwen2.5-vl-7b": (REAL[1], 8.29e9),
    "qwen2.5-vl-72b": (Shape("", 8192, 29568, 64, 8, 152064, layers=80), 73.4e9),
}
IMAGE_PROMPT = 2048
WORKSPACE = 1.5 * GIB
"""CUDA's context, and the tiles of the LM head or vLLM's activations."""


def read(name):
    return yaml.safe_load(RECIPES[name].read_text())


def readme_row(name):
    """The number of GPUs, their size, and the memory that each is said to need."""
    row = re.search(
        rf"\| `{re.escape(name)}` \| (\d+) x (\d+) GB[^|]*\| (\d+) \|", Path("recipes/README.md").read_text()
    )
    return map(int, row.groups())


def vllm_bytes(recipe, shape, parameters):
    """The least that it starts with: weights in bfloat16, and keys and values for one whole context."""
    keys_and_values = 4 * shape.layers * shape.key_width * recipe["vllm_max_model_length"]
    return (2 * parameters + keys_and_values) / recipe.get("vllm_tensor_parallel_size", 1) + WORKSPACE


def training_bytes(stage, recipe, shape, parameters, gpus):
    """With checkpointing, on a batch in which every sequence has the greatest length and shares nothing."""
    length = IMAGE_PROMPT + recipe["max_completion_length"] if stage == "grpo" else recipe.get("max_length", 1024)
    tokens = recipe["per_device_train_batch_size"] * length * (2 if stage == "dpo" else 1)
    embeddings, inputs = shape.vocabulary * shape.hidden, 2 * shape.layers * shape.hidden
    if "lora_r" in recipe:
        adapter = recipe["lora_r"] * shape.layers * (9 * shape.hidden + 2 * shape.key_width + 3 * shape.intermediate)
        frozen = 0.55 * parameters + 8 * embeddings if recipe.get("load_in_4bit") else 2 * parameters
        return frozen + 16 * adapter + tokens * (inputs + 1.5 * shape.layer_bytes) + WORKSPACE
    if gpus == 1:  # Float32 weights, gradients, two moments and activations, and autocast's copy of the weights.
        return 18 * parameters + 4 * embeddings + tokens * 2 * (inputs + shape.layer_bytes) + WORKSPACE
    # ZeRO-3 shards the same state and DPO's reference. It gathers a billion parameters, and the head's gradient.
    sharded = (16 + 2 * (stage == "dpo")) * parameters / gpus
    return sharded + 2e9 + 8 * embeddings + tokens * (inputs + shape.layer_bytes) + WORKSPACE


@pytest.mark.parametrize("name", LARGE)
def test_a_recipe_fits_the_hardware_that_it_names(name):
    recipe, (gpus, size, said) = read(name), readme_row(name)
    if "/dpo_" in name:  # It trains the SFT stage's adapter.
        recipe["lora_r"] = read(name.replace("/dpo_", "/sft_"))["lora_r"]
    (shape, parameters), stage = MODELS[name.split("/")[1]], name.split("/")[2].partition("_")[0]
    usable = USABLE_GIB[size] * GIB
    if stage in ("build", "filter"):
        needed = vllm_bytes(recipe, shape, parameters)
        assert needed <= 0.9 * usable and gpus == recipe.get("vllm_tensor_parallel_size", 1)
    else:
        needed = training_bytes(stage, recipe, shape, parameters, gpus)
        if recipe.get("use_vllm") and recipe.get("vllm_mode") != "server":
            share = recipe.get("vllm_gpu_memory_utilization", 0.3) * usable
            assert vllm_bytes(recipe, shape, parameters) <= share
            needed += share
    assert math.ceil(needed / GIB) == said <= USABLE_GIB[size]


def test_the_build_ends_within_a_day_at_the_readmes_rate():
    recipe, tokens_a_rollout, tokens_a_second = read("fastmcts/qwen2.5-7b/build"), 600, 2000
    assert recipe["max_problems"] * recipe["max_rollouts"] * tokens_a_rollout / tokens_a_second < 24 * 3600


def test_no_two_recipes_write_to_one_folder():
    assert len({read(name)["output_dir"] for name in RECIPES}) == len(RECIPES)


@pytest.mark.parametrize("name", LARGE)
def test_a_stage_reads_what_an_earlier_one_wrote(name):
    earlier = [read(other) for other in LARGE if other != name and Path(other).parent == Path(name).parent]
    inputs = {read(name)[option] for option in ("model_name_or_path", "dataset_name")}
    assert {path for path in inputs if path.startswith("runs/")} <= {recipe["output_dir"] for recipe in earlier}
