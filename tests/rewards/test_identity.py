import textwrap
from functools import partial

import pytest
import trl.rewards

from trl_search import JudgeReward
from trl_search.rewards.identity import arguments_read, identify

SOURCE = """
import functools, re
LIMIT, WORDS, PATTERN, CACHE, calls = 200, ["a", "b"], re.compile("x+"), {}, 0

@functools.cache
def helper(text):
    return len(text) < LIMIT

def reward(completions, weight=1.0, **columns):
    global calls
    calls += 1
    CACHE[completions[0]] = 1
    return [weight * (helper(text) and text in WORDS and bool(PATTERN.match(text))) for text in completions]
"""


def defined(source, module="rewards"):
    namespace = {"__name__": module}
    exec(textwrap.dedent(source), namespace)
    return namespace["reward"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("weight *", "weight +"),
        ("weight=1.0", "weight=2.0"),
        ("= 200", "= 100"),
        ("< LIMIT", "> LIMIT"),
        ('"b"', '"c"'),
        ("x+", "y+"),
    ],
)
def test_an_edit_to_anything_that_a_reward_uses_is_noticed(old, new):
    assert not identify(defined(SOURCE)).matches(identify(defined(SOURCE.replace(old, new))))


def test_comments_its_place_and_its_own_state_are_not():
    used = defined(
        SOURCE.replace("    global", '    """Says more."""\n    # And more.\n\n    global'), "moved.rewards"
    )
    used(["a"])
    assert identify(defined(SOURCE)).matches(identify(used))


def test_arguments_of_partials_closures_and_objects_are_noticed():
    def closure(limit):
        return lambda **_: [limit]

    for make in (closure, lambda n: partial(defined(SOURCE), weight=[n]), trl.rewards.get_cosine_scaled_reward):
        assert identify(make(10)).matches(identify(make(10))) and not identify(make(10)).matches(identify(make(20)))


def test_a_function_reads_its_named_arguments_unless_it_looks_into_the_rest():
    assert arguments_read(lambda completions, *, tests, **rest: tests) == {"completions", "tests"}
    assert arguments_read(lambda completions, **rest: [rest["tests"] for _ in completions]) is None


def test_a_reward_may_name_its_own_version():
    def identity(limit, version):
        reward = defined(SOURCE.replace("200", limit))
        reward.fingerprint = version
        return identify(reward)

    assert identity("1", "v1").matches(identity("2", "v1")) and not identity("1", "v1").matches(identity("1", "v2"))


def test_a_judge_is_known_by_its_options_and_not_by_its_address():
    def judge(port, **options):
        return identify(JudgeReward("judge", {"chat_api_base_url": f"http://127.0.0.1:{port}"}, **options))

    assert judge(1).matches(judge(2)) and not judge(1).matches(judge(1, temperature=0.1))
