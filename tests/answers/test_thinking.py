import pytest

from tests import tiny
from trl_search.answers.thinking import opening_of, visible_text

QUESTION = [{"role": "user", "content": "Reason inside <think> or [THINK] tags. What is 4 + 5?"}]


def render(template, messages, **options):
    return tiny.tokenizer(tiny.trl_template(template)).apply_chat_template(messages, tokenize=False, **options)


@pytest.mark.parametrize(
    "template", ["qwen3", "glm4_7", "gptoss", "gemma4_v10", "mistral_large_4", "inkling", "muse_glimmer"]
)
def test_only_the_reply_of_a_turn_is_visible_and_nothing_before_it_starts(template):
    thought = dict.fromkeys(["reasoning_content", "reasoning", "thinking"], "Perhaps 8.")
    whole = render(
        template, [*QUESTION, {"role": "assistant", "content": "It is 9.", **thought}], enable_thinking=True
    )
    turn = whole.partition("4 + 5?")[2]
    assert "Perhaps 8." in turn
    assert visible_text(turn).replace("<|im_end|>", "").replace("<turn|>", "").strip() == "It is 9."
    assert visible_text(turn[: turn.index("8.") + 2]) is None


def test_thinking_that_starts_again_must_end_again():
    assert visible_text("<think>a</think>b<think>c") is None
    assert visible_text("<think>a</think>b<think>c</think>d") == "d"
    assert visible_text("<|channel|>analysis<|message|>It is 8.<|end|>") is None
    assert visible_text("No thinking.") == "No thinking."


@pytest.mark.parametrize(
    ("template", "options", "opening"),
    [
        ("qwen3_5_think", {}, "<think>\n"),
        ("qwen3_5_think", {"enable_thinking": False}, ""),
        ("glm4_7", {}, "<think>"),
        ("deepseekv3_v5", {}, ""),
        ("deepseekv3_v5", {"thinking": True}, "<think>"),
        ("gemma4_v10", {}, ""),
        ("qwen3", {}, ""),
        ("gptoss", {}, ""),
    ],
)
def test_the_opening_is_what_the_template_left_open(template, options, opening):
    assert opening_of(render(template, QUESTION, add_generation_prompt=True, **options)) == opening


@pytest.mark.parametrize("opening", ["[THINK]", "<|channel>thought\n", "<|channel|>analysis<|message|>"])
def test_a_prompt_may_open_any_markup(opening):
    assert opening_of(f"What is 4 + 5?\n{opening}") == opening
