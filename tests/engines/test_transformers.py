from contextlib import ExitStack

import pytest
import torch
from peft import LoraConfig, PromptTuningConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from benchmarks.learning.clock.__main__ import make_tokenizer
from tests import tiny
from tests.engines.sampled import engine_for, varied_requests
from trl_search import EngineConfig
from trl_search.engines import layers, memory, padded, transformers
from trl_search.engines.base import Images, Request, Sampling
from trl_search.engines.cudnn import without_cudnn_attention
from trl_search.engines.generation import Generation
from trl_search.engines.model import ModelSource
from trl_search.engines.paged import batch as continuous
from trl_search.engines.paged.attention import ATTENTION
from trl_search.engines.paged.cache import PagedCache
from trl_search.engines.transformers import TransformersEngine
from trl_search.errors import InputError


def generated(model, request, **inputs):
    ids = torch.tensor([request.ids])
    inputs |= {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    output = model.eval().generate(**inputs, max_new_tokens=request.max_tokens, do_sample=False, eos_token_id=2)
    return output[0, len(request.ids) :].tolist()


def assert_same_as_generate(model, **config):
    requests = varied_requests()
    completions = engine_for(model, max_batch_size=4, **config).complete(requests)
    assert [completion.ids for completion in completions] == [generated(model, request) for request in requests]


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_greedy_output_equals_generate(architecture, caplog):
    assert_same_as_generate(tiny.model(architecture))
    assert ("padded batches" in caplog.text) == (architecture in ("gemma2", "lfm2", "bloom"))
    assert "waits for its longest" not in caplog.text


UNPAGED = {
    "qwen3_5_text": {
        "layer_types": ["linear_attention", "full_attention"],
        **dict.fromkeys(["linear_key_head_dim", "linear_value_head_dim"], 8),
        **dict.fromkeys(["linear_num_key_heads", "linear_num_value_heads"], 2),
    },
    "gpt_oss": {"num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 9},
    "mamba": {},
}


@pytest.mark.parametrize("architecture", UNPAGED)
def test_linear_attention_sinks_and_recurrence_equal_generate(architecture, caplog):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "vocab_size": 352, "head_dim": 16}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.2, "pad_token_id": 0}
    torch.manual_seed(0)
    config = AutoConfig.for_model(architecture, **sizes, **heads, **UNPAGED[architecture])
    assert_same_as_generate(AutoModelForCausalLM.from_config(config))
    assert "padded batches" in caplog.text
    assert ("waits for its longest" in caplog.text) == (architecture == "mamba")


@pytest.mark.parametrize("architecture", ["llama", "gemma2", "lfm2"])
def test_a_finished_row_is_replaced_at_the_next_token(architecture):
    engine = engine_for(tiny.model(architecture), max_batch_size=2)
    engine.start()
    futures = [
        engine.submit(Request([20, 30 + seed], tokens, seed, Sampling())) for seed, tokens in enumerate([12, 4, 4, 4])
    ]
    done = []
    while engine.work():
        done.append(sum(future.done() for future in futures))
    assert done == [0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 4]


def test_a_vocabulary_that_cannot_spell_the_trial_is_still_paged(caplog):
    tokenizer = make_tokenizer()
    source = ModelSource(tiny.model(vocab_size=len(tokenizer)), EngineConfig(), tokenizer)
    assert len(TransformersEngine(source).complete([Request([20, 30], 3, 0, Sampling())])[0].ids) == 3
    assert "padded batches" not in caplog.text


def test_layers_that_are_large_enough_to_pack_give_generates_output(monkeypatch):
    monkeypatch.setattr(layers, "WORTH_PACKING", 0)
    assert_same_as_generate(tiny.model("qwen2"))


def test_a_layer_that_mixes_tokens_in_secret_is_found_by_trial(caplog):
    model = tiny.model()
    model.model.layers[0].mlp.register_forward_hook(lambda module, inputs, output: output + output.roll(1, 1))
    engine_for(model).complete(varied_requests(count=2))
    assert "mixes tokens outside attention" in caplog.text


@pytest.mark.parametrize(
    "adapter", [LoraConfig(init_lora_weights=False), PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=4)]
)
def test_adapters_are_sampled_from(adapter):
    assert_same_as_generate(get_peft_model(tiny.model(), adapter))


def test_an_adapter_folder_loads_on_its_base_model(model_dir, tmp_path):
    tuned = get_peft_model(
        ModelSource(model_dir, EngineConfig(dtype="float32")).load(), LoraConfig(init_lora_weights=False)
    )
    tuned.save_pretrained(tmp_path)
    request = Request([20, 30, 40], 12, 0, Sampling(0, banned_ids=(2,)))
    adapted, base = (
        TransformersEngine(ModelSource(name, EngineConfig(dtype="float32"))).complete([request])[0].ids
        for name in (tmp_path, model_dir)
    )
    assert adapted == engine_for(tuned).complete([request])[0].ids != base


def test_a_full_cache_and_long_prefills_change_nothing(monkeypatch):
    monkeypatch.setattr(transformers, "cache_memory", lambda device: 7 * 16384)
    monkeypatch.setattr(continuous, "PREFILL_TOKENS", 40)
    assert_same_as_generate(tiny.model())


def test_running_rollouts_get_most_of_the_free_memory_and_the_cache_never_takes_all(monkeypatch):
    free = 80 * 16384
    monkeypatch.setattr(memory, "free_memory", lambda device: free)
    engine = engine_for(tiny.model())
    engine.start()
    for seed in range(20):
        engine.submit(Request([7 + seed] * 400, 5, seed, Sampling()))
    running, taken = [], []
    while engine.work():
        stores, prefixes = engine._batch._cache.stores, engine._batch._prefixes._pages.values()
        running.append(len(engine._batch._cache.owners) * 16384)
        taken.append(sum(tensor.nbytes for tensors in (stores, *prefixes) for tensor in tensors))
    assert max(running) > free / 2
    assert max(taken) <= 0.7 * free


def test_keys_take_two_bytes_unless_a_layers_scores_are_too_large_for_that():
    model = tiny.model("qwen2", rope_parameters={"rope_type": "default", "rope_theta": 1e30}).bfloat16().eval()
    ids, cache = list(range(20, 90)), PagedCache()
    with torch.no_grad():
        attention = model.model.layers[0].self_attn
        for projection in (attention.q_proj, attention.k_proj):
            projection.weight[3::8], projection.bias[3::8] = 0, 128  # Adds 5,793 to every score.
        expected = model(torch.tensor([ids])).logits[0, -1].float()
        model.config._attn_implementation = ATTENTION
        logits = continuous.try_paging(model, cache, ids).float()
    assert [keys.dtype for keys in cache.stores[::2]] == [torch.float32, torch.float16]
    assert (logits - expected).norm() < 0.03 * expected.norm()


@pytest.mark.parametrize(
    ("make", "asked", "size"),
    [
        (tiny.model, None, 256),
        (lambda: tiny.model("lfm2"), None, 64),
        (lambda: tiny.model("lfm2"), 100, 100),
        (lambda: tiny.vision_model()[0], None, 64),
    ],
)
def test_a_cpus_batch_is_smaller_where_nothing_else_bounds_its_memory(make, asked, size):
    engine = engine_for(make(), max_batch_size=asked)
    engine.start()
    assert engine.batch_size == engine._batch.max_rows == size


def test_attention_never_runs_on_cudnn():
    model, allowed = tiny.model(), set()
    model.model.norm.register_forward_hook(lambda *_: allowed.add(torch.backends.cuda.cudnn_sdp_enabled()))
    engine_for(model).complete(varied_requests(count=3))
    assert allowed == {False} and torch.backends.cuda.cudnn_sdp_enabled()


def test_cudnn_stays_off_until_the_last_of_two_overlapping_engines_is_done():
    """As when a judge samples on a reward's thread."""
    torch.backends.cuda.enable_cudnn_sdp(True)
    with ExitStack() as judge:
        with without_cudnn_attention():
            judge.enter_context(without_cudnn_attention())
        assert not torch.backends.cuda.cudnn_sdp_enabled()
    assert torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize("architecture", ["llama", "lfm2"])
def test_running_out_of_memory_halves_the_batch_and_loses_nothing(architecture, caplog):
    def small_device(module, inputs):
        if inputs[0].shape[:2].numel() == 4:
            raise torch.OutOfMemoryError

    model = tiny.model(architecture)
    model.lm_head.register_forward_pre_hook(small_device)
    assert_same_as_generate(model)
    assert "going on with 2 rollouts" in caplog.text


def test_running_out_of_memory_while_freeing_a_finished_row_loses_nothing(monkeypatch):
    release, failures = PagedCache.release, [torch.OutOfMemoryError()]

    def fails_once(self, tables):
        if tables and failures:
            raise failures.pop()
        release(self, tables)

    monkeypatch.setattr(PagedCache, "release", fails_once)
    assert_same_as_generate(tiny.model())
    assert not failures


def test_a_shared_prompt_is_computed_once():
    model, tokens = tiny.model(), []
    engine = engine_for(model)
    engine.start()
    model.get_input_embeddings().register_forward_hook(lambda module, inputs, output: tokens.append(inputs[0].numel()))
    for seed in range(6):
        engine.submit(Request(list(range(10, 210)), 1, seed, Sampling()))
    while engine.work():
        pass
    assert sum(tokens) == 200 + 5


def test_a_seed_gives_the_same_rollout_in_any_batch_and_seeds_differ():
    requests = [Request([20, 30, 40], 20, seed, Sampling(top_p=0.9)) for seed in range(8)]
    alone, together = (engine_for(tiny.model(), max_batch_size=size).complete(requests) for size in (1, 8))
    assert alone == together
    assert len({tuple(completion.ids) for completion in alone}) == 8


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
def test_the_models_own_sampling_defaults_are_ignored_and_it_is_given_back_unchanged(architecture):
    requests, model = varied_requests(Sampling(), 4), tiny.model(architecture)
    expected, attention = engine_for(model).complete(requests), model.config._attn_implementation
    model.generation_config.update(do_sample=True, top_k=1, repetition_penalty=5.0)
    assert engine_for(model.train()).complete(requests) == expected
    assert model.training and model.config._attn_implementation == attention and model.generation_config.top_k == 1
    assert not any("forward" in vars(module) for module in model.modules())


def test_a_stop_string_ends_a_rollout(tokenizer):
    row = Generation(0, Request([9], 99, 0, Sampling(stop_strings=("\nProblem:",))), tokenizer)
    for token in tokenizer.encode("So 4.\nProblem: more"):
        if not row.completion:
            row.append(token)
    assert tokenizer.decode(row.completion.ids) == "So 4.\nProblem:" and not row.completion.truncated


def qwen_vl_prompts():
    """Qwen2.5-VL gives an image fewer rotary positions than tokens."""
    text = tiny.config("qwen2").to_dict() | {
        "rope_parameters": {"rope_type": "default", "rope_theta": 100, "mrope_section": [2, 1, 1]}
    }
    vision = {
        "depth": 1,
        "hidden_size": 16,
        "out_hidden_size": 32,
        "num_heads": 2,
        "intermediate_size": 16,
        "initializer_range": 0.2,
    }
    config = AutoConfig.for_model(
        "qwen2_5_vl",
        text_config=text | {"model_type": "qwen2_5_vl_text"},
        vision_config=vision,
        image_token_id=4,
        vision_start_token_id=5,
    )
    torch.manual_seed(0)
    ids = torch.tensor([[20, 5, *[4] * 9, 6, 30, 31]])
    shared = {"input_ids": ids, "mm_token_type_ids": (ids == 4).long(), "image_grid_thw": torch.tensor([[1, 6, 6]])}
    return AutoModelForImageTextToText.from_config(config), [
        shared | {"pixel_values": torch.randn(36, 1176)} for _ in range(2)
    ]


def idefics_prompts():
    model, processor = tiny.vision_model()
    with torch.no_grad():
        model.lm_head.weight[2] = 0
    inputs = [
        processor(text=["See <image> this"], images=[[tiny.picture(color)]], return_tensors="pt")
        for color in ("red", "blue")
    ]
    return model, [dict(each) for each in inputs]


@pytest.mark.parametrize("make", [idefics_prompts, qwen_vl_prompts])
@pytest.mark.parametrize("batches", ["paged", "padded", "fixed"])
def test_images_give_generates_output_and_are_encoded_once_if_paged(make, batches, monkeypatch, caplog):
    if batches != "paged":
        monkeypatch.setattr(transformers, "layers_outside_attention", lambda model: "a test says so")
    if batches == "fixed":
        monkeypatch.setattr(padded, "_JOINABLE_LAYERS", ())
    model, prompts = make()
    sampling, requests = Sampling(0, stop_ids=(2,), banned_ids=(4, 5)), []
    model.generation_config.suppress_tokens = [4, 5]
    for number, inputs in enumerate(prompts):
        images = Images([bytes([number])], [], inputs["input_ids"].shape[1], inputs)
        requests += [
            Request(inputs["input_ids"][0].tolist() + more, 10, 0, sampling, images=images)
            for more in ([], [50, 51], [])
        ]
    requests.append(Request([20, 30, 40], 10, 0, sampling))

    calls = []
    encoder = model.model.visual if hasattr(model.model, "visual") else model.model.vision_model
    with encoder.register_forward_hook(lambda *_: calls.append(1)):
        completions = engine_for(model, max_batch_size=3).complete(requests)
    assert len(calls) == {"paged": 2, "padded": 4, "fixed": 6}[batches]
    assert ("padded" in caplog.text) == (batches != "paged")
    assert completions[0].ids != completions[3].ids
    for request, completion in zip(requests, completions, strict=True):
        inputs = dict(request.images.inputs) if request.images else {}
        if "mm_token_type_ids" in inputs:
            inputs["mm_token_type_ids"] = (torch.tensor([request.ids]) == 4).long()
        assert completion.ids == generated(model, request, **inputs)


def test_an_unknown_model_is_named():
    with pytest.raises(InputError, match="Cannot load the model 'nobody/nothing'"):
        _ = ModelSource("nobody/nothing", EngineConfig()).tokenizer
