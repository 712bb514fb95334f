from tests.fakes import ScriptedEngine, builder, problems
from trl_search import SearchConfig, SearchRun
from trl_search.search.rejection import Rejection
from trl_search.search.strategy import Steering


def overthinker(prompt, prefix, rng, right=0.5):
    """Works the answer out, and then loses it, unless it is `right`. Now and then it loops."""
    n = int(prompt.split("What is ")[1].split()[0])
    filler = " ".join(rng.choices("add keep move list take split".split(), k=12))
    if rng.random() < 0.2:
        return "Let me check that once more.\n\n" * 99
    answer = 2 * n if rng.random() < right else 4 * n
    return f"We {filler}.\n\nSo in the end we get {n} + {n} = {2 * n}.\n\nOr is it more than that?\n\n#### {answer}"


class Impatient(Rejection):
    def steer(self, tree, start, number):
        return Steering(length_limit=200)


class ImpatientConfig(SearchConfig):
    def make_strategy(self):
        return Impatient(self.max_rollouts)


def build(model_dir, folder, engine):
    config = ImpatientConfig(folder, max_rollouts=12, max_completion_length=600)
    return builder(model_dir, engine).build(problems(8, start=3), config)


def solutions(run):
    return [(2 * int(row["prompt"][0]["content"].split()[2]), row["completion"][0]["content"]) for row in run.sft]


def test_a_strategys_own_length_limit_cuts_loops_short_and_holds_on_resuming(model_dir, tmp_path):
    run = build(model_dir, tmp_path, engine := ScriptedEngine(overthinker))
    assert (run.stats["solved"], len(engine.requests)) == (8, 8 * 12)
    assert {request.max_tokens for request in engine.requests} == {200}
    assert 0 < run.stats["abandoned"] == run.stats["truncated"]
    assert all(text.endswith(f"Or is it more than that?\n\n#### {n}") for n, text in solutions(run))

    rollouts, again = run.rollouts.to_list(), ScriptedEngine(overthinker)
    build(model_dir, run.path, again)
    assert not again.requests and SearchRun(run.path).rollouts.to_list() == rollouts
