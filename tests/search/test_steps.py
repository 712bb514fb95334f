import random
import time

import pytest

from trl_search.engines.detokenizer import Detokenizer, cut_at_stop
from trl_search.errors import InputError
from trl_search.search.steps import cut_steps, split_steps


def test_paragraphs_are_steps_and_a_lead_in_stays_with_its_formula():
    steps = [
        "First we count the apples in both baskets.\n\n",
        "Adding them up, we arrive at this:\n\n$$\n3 + 4\n\n= 7\n$$\n\n",
        "So the answer is 7 apples.",
    ]
    assert split_steps("".join(steps)) == steps


def test_one_paragraph_is_cut_at_sentences():
    text = "At the market Mr. Lee paid 3.50 for tea. Then he paid twice as much for cake. So he spent 10.50 in all."
    assert [step.split()[-1] for step in split_steps(text)] == ["tea.", "cake.", "all."]


def test_chinese_is_cut_at_its_own_stops():
    steps = [
        "首先我们算出第一天一共看了多少页书，也就是九十页。",
        "然后我们用全书的总页数减去已经看过的页数，得到九页。",
        "所以她还剩下九页没有看，答案是九。",
    ]
    assert split_steps("".join(steps)) == steps


@pytest.mark.parametrize("separator", ["\n\n", "\n", " "])
def test_a_long_trace_has_a_dozen_even_steps(separator):
    text = (
        f"<think>\n{separator.join(f'Wait, let me check case {n} once more.' for n in range(1600))}\n</think>\n\nSo 4."
    )
    lengths = list(map(len, split_steps(text)))
    assert 8 <= len(lengths) <= 16 and max(lengths) < len(text) / 7


@pytest.mark.parametrize("seed", range(40))
def test_steps_join_to_the_sampled_text_and_ids(seed, tokenizer):
    rng = random.Random(seed)
    words = ["sum", " we", ". So", "\n", "\n\n", "答案。", "é", "🙂", "$$", "```", " ", "：\n"]
    prefix, text = ("".join(rng.choices(words, k=rng.randint(0, size))) for size in (30, 300))
    ids = tokenizer.encode(text)
    splitter = rng.choice([split_steps, lambda whole: [whole[at : at + 7] for at in range(0, len(whole), 7)]])
    steps = cut_steps(prefix, Detokenizer(tokenizer).pieces(ids), ids, splitter)
    assert "".join(step.text for step in steps) == text
    assert [token for step in steps for token in step.ids] == ids
    assert all(tokenizer.decode(step.ids) == step.text for step in steps)
    assert all(step.text for step in steps) or not text


@pytest.mark.parametrize("repeated", ["\n ", "\n", " ", "\n\t\r", ". ", ":\n", r"\[", "$$", "$", "```", "。", "A. "])
def test_time_grows_in_proportion_to_the_length_of_any_text(repeated):
    text = f"So{repeated * (600_000 // len(repeated))}4."
    start = time.process_time()
    assert "".join(split_steps(text)) == text
    assert time.process_time() - start < 10


def test_a_splitter_that_loses_text_is_refused():
    with pytest.raises(InputError, match="step_splitter"):
        cut_steps("", ["a\n", "b"], [1, 2], str.split)


def test_text_is_cut_at_the_first_stop_string_even_inside_a_token():
    assert cut_at_stop(["So", " 4", ".\n", "Q:", " x\nP:"], ["\nP:", "\nQ:"]) == ["So", " 4", "."]


def test_no_step_is_whitespace_alone():
    pieces = ["\n", "One.", "\n", "\n", "Two.", "\n", " "]
    steps = cut_steps("Before.", pieces, range(7), lambda whole: ["Before.", *pieces])
    assert [step.text for step in steps] == ["\nOne.", "\n\nTwo.\n "]
