"""llama.cpp's real server, on a tiny model that is written in its format."""

import json
import os
import shutil
from dataclasses import replace
from importlib.util import find_spec

import pytest

from benchmarks.serving import llama_cpp_server
from tests import tiny
from tests.fakes import problems
from trl_search import EngineConfig, EvalConfig, SearchConfig, SearchDatasetBuilder
from trl_search.engines.base import Request, Sampling
from trl_search.engines.factory import make_engine
from trl_search.engines.model import ModelSource
from trl_search.errors import InputError

TOKENIZER = tiny.tokenizer()


def write_gguf(model, path):
    import gguf

    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)

    tokens, kinds = TOKENIZER.convert_ids_to_tokens(range(len(TOKENIZER))), gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if token in tiny.SPECIAL else kinds.NORMAL for token in tokens])
    writer.add_token_merges(list(map(" ".join, json.loads(TOKENIZER.backend_tokenizer.to_str())["model"]["merges"])))
    writer.add_bos_token_id(TOKENIZER.bos_token_id)
    writer.add_eos_token_id(TOKENIZER.eos_token_id)
    writer.add_chat_template(TOKENIZER.chat_template)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.state_dict().items():
        if "q_proj" in name or "k_proj" in name:  # It rotates neighbouring channels, and transformers a head's halves.
            weight = weight.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), weight.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """It writes only ASCII, because llama.cpp fails a request whose text is not UTF-8."""
    if not shutil.which("llama-server") or not find_spec("gguf"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("llama.cpp or the `gguf` package is not installed.")
    built, folder = tiny.model(brief=True), tmp_path_factory.mktemp("model")
    head = built.lm_head.weight.data
    unwanted = [token for token in range(len(TOKENIZER)) if not TOKENIZER.decode([token]).isascii()]
    head[unwanted] = 0
    head[unwanted, 0] = -5
    head[TOKENIZER.eos_token_id, 0] *= 0.7
    write_gguf(built, folder / "tiny.gguf")
    return tiny.save(folder, built, TOKENIZER)


@pytest.fixture(scope="module")
def server(model):
    """Its own defaults are settings that no request may use."""
    flags = (
        "--threads 1 --ctx-size 256 --top-k 1 --typical 0.1 --repeat-penalty 5 --cache-type-k f32 --cache-type-v f32"
    )
    with llama_cpp_server(f"{model}/tiny.gguf", *flags.split()) as url:
        yield EngineConfig(vllm_server_base_url=url, served_model_name="tiny.gguf")


def test_it_gives_the_default_engines_greedy_tokens_and_honours_a_penalty(model, server):
    sampling = Sampling(0, stop_ids=(2,))
    requests = [Request([20 + n, 30, 40], 12, 0, sampling) for n in range(6)]
    expected = make_engine(ModelSource(model, EngineConfig(dtype="float32"))).complete(requests)
    assert make_engine(ModelSource(model, server)).complete(requests) == expected

    def repeats(completions):
        return sum(len(each.ids) - len(set(each.ids)) for each in completions)

    penalized = [replace(each, sampling=replace(sampling, extra={"repetition_penalty": 50})) for each in requests]
    assert repeats(expected) > 0 == repeats(make_engine(ModelSource(model, server)).complete(penalized))


def test_a_tree_search_samples_with_our_settings_and_seeds(model, server, tmp_path):
    builder = SearchDatasetBuilder(
        model, server, reward_func=tiny.coin_reward, step_splitter=lambda text: [text[:6], text[6:]]
    )
    rows = [*problems(3), {"question": "9" * 300, "answer": 1}]
    favoured = {"logit_bias": {TOKENIZER.convert_tokens_to_ids("@"): 4}, "min_p": 0.001}
    run = builder.build(rows, SearchConfig(tmp_path, max_rollouts=9, stop_early=False, generation_kwargs=favoured))
    assert run.stats["rollouts"] == 27 and len(set(run.rollouts["text"])) > 20 and any(run.dpo["prefix"])
    text = "".join(run.rollouts["text"])
    assert "<|im_end|>" not in text and text.count("@") > len(text) / 25
    assert "context of 256" in run.skipped()[0]["reason"]


def test_another_vocabulary_and_an_option_that_it_lacks_are_refused(model, server, tmp_path):
    other = TOKENIZER.train_new_from_iterator(["Therefore apples weigh kilograms in all."], 300)
    with pytest.raises(InputError, match="another vocabulary"):
        make_engine(ModelSource(model, server, other))
    options = EvalConfig(tmp_path, generation_kwargs={"min_tokens": 5})
    with pytest.raises(InputError, match="`min_tokens`"):
        SearchDatasetBuilder(model, server).evaluate(problems(1), options)


def test_its_chat_endpoint_serves_as_a_chat_only_api(model, server, tmp_path):
    def greedy(folder, engine, **options):
        config = EvalConfig(tmp_path / folder, max_completion_length=12, **options)
        rollouts = SearchDatasetBuilder(model, engine).evaluate(problems(4), config).rollouts
        return [(row["text"].strip(), row["finish_reason"], row["generated_tokens"]) for row in rollouts]

    chat = EngineConfig(chat_api_base_url=server.vllm_server_base_url)
    neutral = {"repeat_penalty": 1}
    assert greedy("a", chat, generation_kwargs=neutral) == greedy("b", EngineConfig(dtype="float32"))
