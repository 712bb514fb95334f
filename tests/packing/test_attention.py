"""Each way to attend along paths, against the padded batch. GPU kernels are stand-ins here; see `make test-gpu`."""

import pytest
import torch
import trl.trainer.utils
from torch.nn.functional import scaled_dot_product_attention
from transformers import modeling_flash_attention_utils as flash
from trl.models.selective_activation_checkpointing import enable_selective_activation_checkpointing

from tests.packing.steps import batch_of, model_with_head, step
from tests.trainers.test_branch_dpo import assert_same_step, ordinary, trainer_for
from trl_search.packing import attention, cpu_attention
from trl_search.packing.model import CPU_HEAD_TILE

# A branch, a branch of that, a repeat, a part of another sequence, a branch of one token, and a stranger.
BATCH = batch_of((0, 40), (11, 37), (30, 45), (45, 45), (20, 20), (20, 21), (0, 5))


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=2e-5)


def variable_length(query, key, value, query_borders, key_borders, max_query, max_key, scale, left):
    """FlashAttention's contract: `[tokens, heads, size]`, and a sequence's last query stands at its last key."""
    assert query.dtype == key.dtype == value.dtype and query_borders.dtype == key_borders.dtype == torch.int32
    assert (max_query, max_key) == (query_borders.diff().max(), key_borders.diff().max())
    queries = query.split(query_borders.diff().tolist())
    keys, values = (states.split(key_borders.diff().tolist()) for states in (key, value))
    outputs = []
    for states in zip(queries, keys, values, strict=True):
        asking, seen = len(states[0]), len(states[1])
        back = torch.arange(seen - asking, seen)[:, None] - torch.arange(seen)
        mask = (back >= 0) & (back <= (seen if left in (None, -1) else left))
        heads_first = (each.transpose(0, 1) for each in states)
        outputs.append(scaled_dot_product_attention(*heads_first, mask, scale=scale, enable_gqa=True).transpose(0, 1))
    return torch.cat(outputs)


@pytest.fixture
def torchs_kernel(monkeypatch):
    """Gives the real operator a CPU kernel, so that its real signature checks each call. Lists the keys."""
    calls = []

    def kernel(query, key, value, *sizes_and_flags, scale=None, window_size_left=None, window_size_right=None):
        *sizes, dropout, is_causal, _ = sizes_and_flags
        assert is_causal and not dropout and not window_size_right and all(map(torch.Tensor.is_contiguous, sizes[:2]))
        calls.append(key)
        output = variable_length(query, key, value, *sizes, scale, window_size_left)
        return output, *[torch.empty(0)] * 4

    monkeypatch.setattr(attention, "can_use_flash_attention", lambda _: True)
    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl("_flash_attention_forward", kernel, "AutogradCPU")
        yield calls


@pytest.fixture
def flash_attention(monkeypatch):
    """Stands in for the `flash_attn` package below transformers' own code. Lists the keys of the calls on paths."""
    calls = []

    def varlen(
        q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, softmax_scale, causal, window_size=(-1, -1)
    ):
        assert causal
        calls.extend([k] * (len(q) < len(k)))
        sizes = cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k
        return variable_length(q, k, v, *sizes, softmax_scale, window_size[0])

    def whole(q, k, v, **options):
        borders, length = torch.arange(len(q) + 1, dtype=torch.int32) * q.shape[1], q.shape[1]
        return varlen(
            *(each.flatten(0, 1) for each in (q, k, v)), borders, borders, length, length, **options
        ).view_as(q)

    def load(name, *_, **__):
        assert name == "flash_attention_2"
        return whole, varlen, None, flash._pad_input, flash._unpad_input

    monkeypatch.setattr(flash, "_lazy_imports", load)
    monkeypatch.setattr(flash, "_loaded_implementation", None)
    return calls


@pytest.mark.parametrize("architecture", ["llama", "gpt2", "gemma3_text", "gemma2"])
@pytest.mark.parametrize("way", ["short", "long", "masked"])
def test_every_output_and_gradient_is_the_padded_batchs(architecture, way, monkeypatch):
    monkeypatch.setattr(attention, "BLOCK", 16)
    if way == "long":
        monkeypatch.setattr(cpu_attention, "SHORT", 16)
    if way == "masked":
        monkeypatch.setattr(attention, "_is_plain", lambda *_: False)
    model = model_with_head(architecture)
    assert_same(step(model, BATCH, packs=True), step(model, BATCH, packs=False))


def test_the_loss_is_divided_by_the_trainers_count():
    model = model_with_head()
    assert_same(*(step(model, BATCH, packs, num_items_in_batch=torch.tensor(1000)) for packs in (True, False)))


@pytest.mark.parametrize("architecture", ["llama", "gemma3_text"])
def test_selective_checkpointing_gives_the_same(architecture):
    model = model_with_head(architecture)
    expected = step(model, BATCH, packs=False)
    enable_selective_activation_checkpointing(model)
    getattr(model, "activation_checkpointing_enable", model.gradient_checkpointing_enable)()
    assert_same(step(model, BATCH, packs=True), expected)


@pytest.mark.parametrize("architecture", ["llama", "mistral", "gemma3_text"])
def test_sdpa_on_a_gpu_is_one_call_a_layer_with_no_repeated_keys(architecture, torchs_kernel):
    model = model_with_head(architecture)
    assert_same(step(model, BATCH, packs=True), step(model, BATCH, packs=False))
    assert [keys.shape for keys in torchs_kernel] == [(40 + 37 + 45 + 21 + 5, 2, 8)] * 2


def test_float32_weights_under_autocast_reach_the_kernel_in_bfloat16(torchs_kernel):
    step(model_with_head(), BATCH, packs=True, forward_context=torch.autocast("cpu"))
    assert {keys.dtype for keys in torchs_kernel} == {torch.bfloat16}


@pytest.mark.parametrize("architecture", ["llama", "gemma3_text"])
def test_a_model_loaded_with_flash_attention_is_packed(architecture, flash_attention, tmp_path):
    ours = trainer_for(tmp_path, ordinary(), architecture, gradient_checkpointing=True)
    for model in (ours.model, ours.ref_model):
        model.config._attn_implementation = "flash_attention_2"
    assert_same_step(ours, trainer_for(tmp_path, ordinary(), architecture, pack_shared_prefixes=False))
    # In each layer: the two trials, the policy, the reference, and the policy again for the backward pass.
    assert [keys.shape[1] for keys in flash_attention] == [2] * 5 * 2
    assert ours.model.config._attn_implementation == "flash_attention_2"


@pytest.mark.parametrize("checkpointing", [False, True])
def test_cudnn_is_off_in_every_sdpa_call_and_in_those_of_the_backward_pass(checkpointing, monkeypatch):
    allowed, model = [], model_with_head("mistral")
    torch.backends.cuda.enable_cudnn_sdp(True)  # Importing vLLM turns it off.

    def watch(*args, **kwargs):
        allowed.append(torch.backends.cuda.cudnn_sdp_enabled())
        return scaled_dot_product_attention(*args, **kwargs)

    monkeypatch.setattr(attention, "_is_plain", lambda *_: False)
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", watch)
    if checkpointing:
        model.gradient_checkpointing_enable()
    step(model, BATCH, packs=True)
    paths, layers, passes = 5, 2, 2 + checkpointing
    assert allowed == [False] * paths * layers * passes and torch.backends.cuda.cudnn_sdp_enabled()


def test_trl_still_has_the_tile_size_that_packing_narrows_on_a_cpu():
    assert trl.trainer.utils._CHUNKED_LOGPROB_CHUNK_SIZE > CPU_HEAD_TILE
