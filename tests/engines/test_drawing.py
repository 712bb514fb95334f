from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests import tiny
from tests.engines.sampled import GREEDY, engine_for, varied_requests
from trl_search.engines.base import Request, Sampling
from trl_search.engines.drawing import draw_tokens
from trl_search.engines.generation import Generation
from trl_search.errors import InputError, RunError

TOKENS = [3, 127, 128, 299]
"""On both sides of a block's border. No other token has any chance."""


def shares(sampling, logits, prompt=(), sampled=()):
    """How often each of `TOKENS` is drawn, beside a row with other settings. The other arguments index `TOKENS`."""
    request = Request([TOKENS[index] for index in prompt], 99, 0, sampling)
    rows = [Generation(0, replace(request, seed=seed), None) for seed in range(4000)]
    for row in rows:
        row.ids.extend(TOKENS[index] for index in sampled)
    rows.append(Generation(0, Request([], 1, 0, Sampling()), None))
    all_logits = torch.full((len(rows), 300), -torch.inf)
    all_logits[:, TOKENS] = torch.tensor(logits).float()
    counts = Counter(draw_tokens(all_logits, rows)[:-1])
    assert counts.keys() <= set(TOKENS)
    return [counts[token] / 4000 for token in TOKENS]


@pytest.mark.parametrize(
    ("sampling", "expected"),
    [
        (Sampling(), [0.1, 0.4, 0.2, 0.3]),
        (Sampling(temperature=0.5), [1 / 30, 16 / 30, 4 / 30, 9 / 30]),
        (Sampling(top_p=0.75), [0, 4 / 9, 2 / 9, 3 / 9]),
        (Sampling(top_p=1e-9), [0, 1, 0, 0]),
        (Sampling(top_k=2), [0, 4 / 7, 0, 3 / 7]),
        (Sampling(top_k=1000), [0.1, 0.4, 0.2, 0.3]),
        (Sampling(top_k=3, top_p=0.75), [0, 4 / 7, 0, 3 / 7]),
        (Sampling(temperature=0), [0, 1, 0, 0]),
        (Sampling(banned_ids=(127,)), [1 / 6, 0, 2 / 6, 3 / 6]),
        (Sampling(extra={"min_p": 0.4}), [0, 4 / 9, 2 / 9, 3 / 9]),
        (Sampling(temperature=0.5, extra={"min_p": 0.4}), [0, 16 / 25, 0, 9 / 25]),
        (Sampling(top_p=0.75, extra={"min_p": 0.4}), [0, 4 / 7, 0, 3 / 7]),
        (Sampling(extra={"min_p": None}), [0.1, 0.4, 0.2, 0.3]),
    ],
)
def test_tokens_are_drawn_with_the_right_probabilities(sampling, expected):
    drawn = shares(sampling, np.log([0.1, 0.4, 0.2, 0.3]))
    assert drawn == pytest.approx(expected, abs=0.025)
    assert [share == 0 for share in drawn] == [share == 0 for share in expected]


@pytest.mark.parametrize(
    ("extra", "penalized"),
    [
        ({"repetition_penalty": 2}, [0.5, 0.5, -1, 1]),
        ({"presence_penalty": 1}, [1, 0, -1.5, 1]),
        ({"frequency_penalty": 0.5}, [1, 0, -1, 1]),
        ({"repetition_penalty": 2, "presence_penalty": -1, "frequency_penalty": 0.25}, [0.5, 1, -0.25, 1]),
    ],
)
def test_only_the_repetition_penalty_counts_the_requests_own_tokens(extra, penalized):
    drawn = shares(Sampling(temperature=0.8, extra=extra), [1, 1, -0.5, 1], prompt=[0, 0], sampled=[1, 2, 1])
    assert drawn == pytest.approx((torch.tensor(penalized) / 0.8).softmax(0).tolist(), abs=0.025)


def test_the_repetition_penalty_gives_generates_output():
    model = tiny.model().eval()
    requests = varied_requests(replace(GREEDY, extra={"repetition_penalty": 1.5}), 4)
    completions = engine_for(model).complete(requests)
    assert completions != engine_for(model).complete(varied_requests(GREEDY, 4))
    for request, completion in zip(requests, completions, strict=True):
        output = model.generate(torch.tensor([request.ids]), max_new_tokens=request.max_tokens, repetition_penalty=1.5)
        assert completion.ids == output[0, len(request.ids) :].tolist()


@pytest.mark.parametrize("sampling", [Sampling(), Sampling(temperature=0), Sampling(top_p=0.5, top_k=2)])
def test_logits_that_are_not_numbers_stop_the_run(sampling):
    with pytest.raises(RunError, match="not numbers"):
        shares(sampling, [0, 1, torch.nan, 2])


def test_other_options_are_refused_by_name():
    extra = {"min_p": 0.1, "min_tokens": 4, "presence_penalty": 1, "bad_words": ["no"]}
    assert engine_for(tiny.model()).unsupported(Sampling(extra=extra)) == ["min_tokens", "bad_words"]


@pytest.mark.parametrize(("name", "value"), [("min_p", 1.5), ("repetition_penalty", 0), ("presence_penalty", "1")])
def test_a_value_out_of_range_is_refused(name, value):
    with pytest.raises(InputError, match=f"`{name}` in `generation_kwargs` must be a number"):
        engine_for(tiny.model()).unsupported(Sampling(extra={name: value}))
