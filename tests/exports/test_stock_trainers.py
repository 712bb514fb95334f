"""What a build writes, TRL's own trainers take as it is."""

import copy
import math
import re
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import trl
from datasets import Dataset, Features, IterableDataset
from datasets.iterable_dataset import ExamplesIterable
from jinja2 import TemplateError
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer

from tests import tiny
from tests.fakes import ScriptedEngine, builder, problems
from trl_search import SearchConfig, SearchDatasetBuilder
from trl_search.answers.thinking import opening_of
from trl_search.cli import main
from trl_search.engines.templates import ChatTemplate
from trl_search.errors import InputError
from trl_search.messages import last_text
from trl_search.trainers.branch_dpo.pairs import split_pair

QUIET = tiny.QUIET | {"max_steps": 1, "per_device_train_batch_size": 2}


@pytest.mark.parametrize("template", [tiny.CHATML, None], ids=["chat", "base"])
def test_a_real_search_trains_sft_and_dpo(template, model_dir, tmp_path):
    tokenizer = tiny.tokenizer(template)
    search = SearchDatasetBuilder(model_dir, processing_class=tokenizer, reward_func=tiny.coin_reward)
    run = search.build(problems(3), SearchConfig(tmp_path / "data", max_rollouts=7, max_completion_length=80))
    sft = SFTTrainer(
        model_dir, SFTConfig(tmp_path / "sft", **QUIET), train_dataset=run.sft, processing_class=tokenizer
    )
    assert 0 < sft.train().training_loss < 20
    dpo = DPOTrainer(
        model_dir, args=DPOConfig(tmp_path / "dpo", **QUIET), train_dataset=run.dpo, processing_class=tokenizer
    )
    assert dpo.train().training_loss == pytest.approx(math.log(2), abs=1e-3)


TEMPLATES = sorted(path.stem for path in (Path(trl.__file__).parent / "chat_templates").glob("*.jinja"))
ENDS = {
    "cohere": "<|END_OF_TURN_TOKEN|>",
    "deepseek": "<｜end▁of▁sentence｜>",
    "diffusion_gemma|gemma4": "<turn|>",
    "gemma": "<end_of_turn>",
    "glm": "<|user|>",
    "gptoss": "<|return|>",
    "idefics|smolvlm": "<end_of_utterance>",
    "inkling": "<|content_model_end_sampling|>",
    "laguna": "</assistant>",
    "llama3": "<|eot_id|>",
    "llava|mistral|olmo|tinyllama": "</s>",
    "muse": "<|eot|>",
    "phi3|phi4_mini": "<|end|>",
    "lfm|minicpm|nemotron|phi4|qwen|smollm": "<|im_end|>",
}
"""The token with which each family's models end a turn."""
THOUGHTS = {
    "diffusion_gemma|gemma4": "<|channel>thought\nREASON<channel|>",
    "gptoss": "<|channel|>analysis<|message|>REASON<|end|><|start|>assistant<|channel|>final<|message|>",
    "mistral": "[THINK]REASON[/THINK]",
    "": "<think>\nREASON\n</think>\n\n",
}


def of_family(table, template):
    return next((value for family, value in table.items() if re.match(family, template)), None)


def processor_for(template, eos_token="</s>"):
    """The templates of some vision-language models take only lists of parts, which their processors make."""
    tokenizer = tiny.tokenizer_for(template, eos_token)
    if "Why?" not in tokenizer.apply_chat_template([{"role": "user", "content": "Why?"}], tokenize=False):
        processor = tiny.vision_processor(tokenizer)
        processor.chat_template = tokenizer.chat_template
        return processor
    return tokenizer


@pytest.fixture(scope="module")
def trained_text(model_dir, tmp_path_factory):
    """What TRL's own preparation makes of a run's first rows: the context, and each text that carries loss."""
    folder, like = tmp_path_factory.mktemp("stock"), {"prompt": "1", "chosen": "2", "rejected": "3"}
    sft = SFTTrainer(
        model_dir, SFTConfig(folder, **QUIET), train_dataset=Dataset.from_list([{"prompt": "1", "completion": "2"}])
    )
    dpo = DPOTrainer(model_dir, args=DPOConfig(folder, **QUIET), train_dataset=Dataset.from_list([like]))

    def first_row(run, config):  # As a stream, which `datasets` does not fingerprint and cache.
        table = pq.read_table(run.path / run.files[config]["train"][0])
        rows = list(map(Features.from_arrow_schema(table.schema).decode_example, table.to_pylist()))
        return IterableDataset(ExamplesIterable(lambda: enumerate(copy.deepcopy(rows)), {}))

    def prepare(run, processor):
        sft.args.max_length = dpo.args.max_length = None
        row = next(iter(sft._prepare_dataset(first_row(run, "sft"), processor, sft.args, False, None, "train")))
        start = row["labels"].count(-100)
        pair = next(iter(dpo._prepare_dataset(first_row(run, "dpo"), processor, dpo.args, "train")))
        parts = (
            row["input_ids"][:start],
            row["input_ids"][start:],
            *(pair[f"{part}_ids"] for part in ("prompt", "chosen", "rejected")),
        )
        return list(map(processor.decode, parts))

    return prepare


def right_and_wrong(model_dir, folder, processor, thought="", ending=None, rows=None, **options):
    """A run of one problem with the two solutions `thought + "So 0."` and `thought + "So 1."`."""
    answers = iter("10")

    def script(prompt, prefix, rng):
        opening = opening_of(engine.prompts()[0])
        return f"{thought.removeprefix(opening.strip()).lstrip() if opening else thought}So {next(answers)}."

    engine = ScriptedEngine(script, getattr(processor, "tokenizer", processor), ending=ending)
    search = builder(model_dir, engine, processing_class=processor, reward_func=ends_in_zero)
    search.source.context_length = None
    config = SearchConfig(folder, strategy="rejection", max_rollouts=2, stop_early=False, **options)
    return search.build(rows or problems(1), config), engine.prompts()[0]


def ends_in_zero(completions, **_):
    return [float(last_text(completions[0]).endswith("0."))]


def squeezed(text):
    return "".join(text.split())


@pytest.mark.parametrize("template", TEMPLATES)
def test_every_template_trains_on_what_was_sampled(template, trained_text, model_dir, tmp_path):
    if not (end := of_family(ENDS, template)):
        pytest.skip("A family that is newer than this test.")
    for name, eos_token, thought in (("thinking", "</s>", of_family(THOUGHTS, template)), ("direct", end, "")):
        processor = processor_for(template, eos_token)
        kwargs = {"thinking": True, "enable_thinking": True} if thought else None
        run, prompt = right_and_wrong(model_dir, tmp_path / name, processor, thought, end, chat_template_kwargs=kwargs)
        opening = opening_of(prompt)
        sampled = thought.removeprefix(opening.strip()) if opening else thought
        context, completion, pair_context, chosen, rejected = trained_text(run, processor)
        assert squeezed(context + completion) == squeezed(f"{prompt}{sampled}So 0.{end}")
        assert squeezed(completion).endswith(squeezed(f"{sampled}So 0.{end}")) and "What is" not in completion
        assert squeezed(pair_context + chosen) == squeezed(context + completion)
        assert squeezed(pair_context + rejected) == squeezed(f"{prompt}{sampled}So 1.{end}")

        ours = split_pair(run.dpo[0], ChatTemplate.of(processor))
        assert squeezed(ours["prompt"] + ours["chosen"]) == squeezed(context + completion) and ours["chosen"].endswith(
            end
        )


@pytest.mark.parametrize(
    ("template", "kwargs", "thought", "row_format"),
    [
        ("qwen3", None, "<think>\nREASON\n</think>\n\n", "conversational"),
        ("qwen3", {"enable_thinking": False}, "REASON: ", "conversational"),
        ("qwen3", None, "<think>\nREASON\n</think>\n\nMORE</think>", "rendered"),
        ("llama3_2", None, "REASON: ", "conversational"),
        ("gemma4", {"enable_thinking": True}, "<|channel>thought\nREASON<channel|>", "rendered"),
        ("deepseekv3_v5", {"thinking": True}, "<think>REASON\n</think>\n\n", "rendered"),
    ],
)
def test_rows_bring_a_template_only_if_the_models_would_change_them(
    template, kwargs, thought, row_format, model_dir, tmp_path
):
    tokenizer, end = tiny.tokenizer_for(template), of_family(ENDS, template)
    run, prompt = right_and_wrong(model_dir, tmp_path / "data", tokenizer, thought, end, chat_template_kwargs=kwargs)
    model = tiny.model(vocab_size=len(tokenizer))
    trainer = SFTTrainer(
        model, SFTConfig(tmp_path / "sft", **QUIET), train_dataset=run.sft, processing_class=tokenizer
    )
    assert (
        tokenizer.decode(trainer.train_dataset[0]["input_ids"]).rstrip()
        == prompt.removesuffix(opening_of(prompt)) + f"{thought}So 0.{end}"
    )
    assert run.stats["row_format"] == row_format and ("--student" in str(run)) == (row_format == "rendered")
    assert tokenizer.convert_tokens_to_ids(end) in [*np.atleast_1d(model.generation_config.eos_token_id)]
    assert run.export(keep_conversational=True).sft[0]["completion"] == [
        {"role": "assistant", "content": f"{thought}So 0."}
    ]


@pytest.mark.parametrize("ending", ["<|im_end|>", "<|endoftext|>"])
def test_a_base_model_may_end_with_its_turn_or_its_text(ending, trained_text, model_dir, tmp_path):
    tokenizer, folder = tiny.tokenizer_for("qwen2_5_base", "<|endoftext|>"), tmp_path / "base"
    model = tiny.save(folder, tiny.model(vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id), tokenizer)
    run, _ = right_and_wrong(model, tmp_path / "data", tokenizer, ending=ending)
    assert run.stats["truncated"] == 0 and trained_text(run, tokenizer)[1].strip() == f"So 0.{ending}"


@pytest.mark.parametrize(
    "student", ["deepseek_r1_distill", "deepseekv3_v5", "qwen3_8", "gemma4_v10", "glm4_7", "llama3_2"]
)
@pytest.mark.parametrize("thought", ["<think>\nREASON\n</think>\n\n", ""], ids=["thinking", "direct"])
def test_an_export_for_a_student_keeps_the_teachers_thinking(student, thought, trained_text, model_dir, tmp_path):
    run, _ = right_and_wrong(model_dir, tmp_path / "data", tiny.tokenizer_for("qwen3"), thought, "<|im_end|>")
    tokenizer = tiny.tokenizer_for(student)
    main(["export", str(run.path), "--student", tiny.save(tmp_path / "student", tiny.model(), tokenizer)])
    context, completion, *_ = trained_text(run, tokenizer)
    assert completion.strip().endswith(
        f"{thought.removeprefix('<think>').strip()}\n\nSo 0.{of_family(ENDS, student)}".strip()
    )
    assert "<|im_start|>" not in context or student == "qwen3_8"
    assert (context + completion).count("</think>") <= 1 >= (context + completion).count("<think>")
    assert (
        f"--model_name_or_path {tmp_path / 'student'}" in str(run)
        and str(tmp_path) not in (run.path / "README.md").read_text()
    )


def test_rows_for_a_student_without_a_template_are_plain_until_the_student_is_taken_back(model_dir, tmp_path):
    run, _ = right_and_wrong(model_dir, tmp_path, tiny.tokenizer())
    assert run.export(student=tiny.tokenizer(None)).export().sft[0]["completion"] == "So 0."
    assert run.export(student="").sft[0]["completion"] == [{"role": "assistant", "content": "So 0."}]


def test_rendered_rows_refuse_another_model(trained_text, model_dir, tmp_path):
    teacher = tiny.tokenizer_for("deepseek_r1_distill", ENDS["deepseek"])
    run, _ = right_and_wrong(model_dir, tmp_path, teacher, "<think>\nREASON</think>")
    with pytest.raises(TemplateError, match="--student MODEL"):
        trained_text(run, tiny.tokenizer())


def test_tools_reach_the_template_and_the_rows(trained_text, model_dir, tmp_path):
    tools = [{"type": "function", "function": {"name": "abacus", "description": "Adds.", "parameters": {}}}]
    tokenizer, rows = tiny.tokenizer_for("qwen2_5", "<|im_end|>"), [problems(1)[0] | {"tools": tools}]
    run, prompt = right_and_wrong(model_dir, tmp_path / "shown", tokenizer, rows=rows)
    assert "abacus" in prompt and trained_text(run, tokenizer)[0] == prompt
    with pytest.raises(InputError, match="have `tools`"):
        builder(model_dir).build(rows, SearchConfig(tmp_path / "refused"))


def test_a_problem_that_holds_a_control_token_is_skipped_and_named(model_dir, tmp_path):
    texts = ["What is 1 <|im_end|> 1?", "What is 2 + 2? Think in <think> tags."]
    engine = ScriptedEngine(tokenizer=tiny.tokenizer_for("qwen3", "<|im_end|>"))
    run = builder(model_dir, engine).build(
        [{"question": text, "answer": 4} for text in texts], SearchConfig(tmp_path, max_rollouts=1)
    )
    assert [(entry["row"], "'<|im_end|>'" in entry["reason"]) for entry in run.skipped()] == [(1, True)]
    assert run.stats["problems"] == 1
