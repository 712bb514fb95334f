"""A real vision-language model, tiny and random, through every stage."""

import pytest
import torch
from datasets import Dataset, Features, Image, List, Value, concatenate_datasets
from trl import GRPOConfig, GRPOTrainer, SFTConfig, SFTTrainer

from tests import tiny
from tests.fakes import ScriptedEngine
from trl_search import (
    AdaSTaRConfig,
    AdaSTaRTrainer,
    BranchDPOConfig,
    BranchDPOTrainer,
    DifficultyConfig,
    EngineConfig,
    EvalConfig,
    SearchConfig,
    SearchDatasetBuilder,
    answer_reward,
)
from trl_search.engines import requests
from trl_search.errors import InputError

QUIET = tiny.QUIET | {"max_steps": 1}


@pytest.fixture(scope="module")
def rows():
    red, blue = tiny.picture("red"), tiny.picture("blue")
    images = [[red], [blue], [red, blue], [], [{"bytes": b"broken", "path": None}]]
    questions = ["Find x", "Find x", "Is <image2> like <image1>?", "What is 2 + 2?", "Find x"]
    features = Features({"question": Value("string"), "answer": Value("string"), "images": List(Image())})
    return Dataset.from_dict({"question": questions, "answer": ["1234"] * 5, "images": images}, features)


@pytest.fixture(scope="module")
def built(vlm_dir, rows, tmp_path_factory):
    config = SearchConfig(tmp_path_factory.mktemp("data"), max_rollouts=13, max_completion_length=90, stop_early=False)
    splitter = lambda text: [text[at : at + 4] for at in range(0, len(text), 4)]  # noqa: E731
    return SearchDatasetBuilder(vlm_dir, reward_func=tiny.coin_reward, step_splitter=splitter).build(rows, config)


def test_a_build_keeps_each_rows_images_and_stock_sft_trains_on_it(built, vlm_dir, tmp_path):
    assert built.skipped() == [{"row": 5, "reason": "its image is broken"}]
    colors = {row["problem_id"]: [image.getpixel((0, 0)) for image in row["images"]] for row in built.sft}
    assert list(colors.values()) == [[(255, 0, 0)], [(0, 0, 255)], [(0, 0, 255), (255, 0, 0)], []]
    config = SFTConfig(tmp_path, per_device_train_batch_size=len(built.sft), **QUIET)
    assert SFTTrainer(vlm_dir, config, train_dataset=built.sft).train().training_loss > 0


def test_branch_dpo_scores_only_what_follows_the_prefix(built, vlm_dir, tmp_path, caplog):
    def first_letters(row):
        return {
            f"{side}_step": row[side][0]["content"][0]["text"][len(row["prefix"]) :][:3]
            for side in ("chosen", "rejected")
        }

    steps = built.dpo.map(first_letters).filter(
        lambda row: row["chosen_step"] and row["rejected_step"] not in ("", row["chosen_step"])
    )
    pairs = concatenate_datasets([built.dpo, steps])
    trainer = BranchDPOTrainer(vlm_dir, args=BranchDPOConfig(tmp_path, **QUIET), train_dataset=pairs)
    batch, decode = trainer.data_collator(list(pairs)), trainer.processing_class.decode
    assert any(pairs["prefix"]) and any(pairs["chosen_step"])
    for row, ids, mask in zip(pairs, batch["input_ids"], batch["completion_mask"], strict=False):
        rest = row["chosen"][0]["content"][0]["text"][len(row["prefix"]) :] + "<|im_end|>"
        assert decode(ids[mask == 1]) == (row["chosen_step"] or rest)
        assert (ids == 4).sum() == 4 * len(row["images"])
    assert trainer.train().training_loss > 0 and "the dataset has images" in caplog.text


def test_the_filter_decodes_an_image_once_and_stock_grpo_trains_on_the_selection(vlm_dir, rows, tmp_path, monkeypatch):
    decoded, decode = [], requests.decode_image
    monkeypatch.setattr(requests, "decode_image", lambda file: decoded.append(file) or decode(file))
    run = SearchDatasetBuilder(vlm_dir).filter(
        rows, DifficultyConfig(tmp_path / "hard", max_completion_length=200, temperature=1)
    )
    assert len(decoded) == 5 and list(run.scored["selected"]) == [True] * 4 + [False]
    assert run.selected[2]["original_images"][0].getpixel((0, 0)) == (255, 0, 0)

    config = GRPOConfig(
        tmp_path / "grpo", max_completion_length=8, num_generations=2, per_device_train_batch_size=8, **QUIET
    )
    trainer = GRPOTrainer(vlm_dir, answer_reward, config, run.selected)
    assert trainer.train().global_step == 1


def test_adastar_trains_and_evaluates_with_images(vlm_dir, rows, tmp_path):
    config = AdaSTaRConfig(tmp_path, per_device_train_batch_size=4, num_tries=4, max_completion_length=90, **QUIET)
    trainer = AdaSTaRTrainer(vlm_dir, config, train_dataset=rows, eval_dataset=rows, reward_func=tiny.coin_reward)
    before = trainer.model.model.connector.modality_projection.proj.weight.clone()
    trainer.train()
    assert not torch.equal(before, trainer.model.model.connector.modality_projection.proj.weight)
    assert any("eval_accuracy" in entry for entry in trainer.state.log_history) and any(trainer.examples["images"])


def test_the_processors_size_options_are_used_and_recorded(vlm_dir, rows, tmp_path):
    def evaluate(folder, **kwargs):
        config = EvalConfig(tmp_path / folder, max_problems=1, max_completion_length=1)
        return (
            SearchDatasetBuilder(vlm_dir, EngineConfig(processor_kwargs=kwargs))
            .evaluate(rows, config)
            .stats["prompt_tokens"]
        )

    tiles = {"do_image_splitting": True, "size": {"longest_edge": 64}}
    assert evaluate("whole") < evaluate("tiles", **tiles)
    with pytest.raises(InputError, match="processor_kwargs"):
        evaluate("whole", **tiles)


def test_a_text_model_is_not_shown_images_in_silence(model_dir, rows, tmp_path):
    with pytest.raises(InputError, match="Row 1 has an image"):
        SearchDatasetBuilder(model_dir).evaluate(rows, EvalConfig(tmp_path))


@pytest.mark.parametrize("takes_tensors", [True, False])
def test_only_an_engine_that_takes_them_is_kept_the_processors_tensors(takes_tensors, vlm_dir, tmp_path):
    engine = ScriptedEngine(lambda *_: "So 1.")
    engine.takes_tensors = takes_tensors
    rows = [{"question": "Find x", "answer": 1, "image": tiny.picture("red")}]
    SearchDatasetBuilder(vlm_dir, engine).build(rows, SearchConfig(tmp_path, max_rollouts=1))
    (request,) = engine.requests
    assert ("pixel_values" in request.images.inputs) == takes_tensors
    assert len(request.short_ids) < len(request.ids) == request.images.prompt_length
