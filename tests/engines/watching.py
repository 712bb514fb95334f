from tests.fakes import sample
from trl_search.engines.base import Request, Sampling


def assert_a_watch_stops_rollouts(engine):
    """A watched rollout is the unwatched one, up to where its watch agrees. Those beside it are not disturbed."""
    watches = [None, lambda ids: False, lambda ids: len(ids) == 1, lambda ids: len(ids) == 7]
    requests = [Request([20, 30, 40], 20, 0, Sampling(0, banned_ids=(2,)), watch=watch) for watch in watches]
    whole, *watched = sample(engine, requests)
    assert len(whole.ids) == 20
    assert [(each.ids, each.truncated) for each in watched] == [(whole.ids[:count], True) for count in (20, 1, 7)]
    assert 7 <= watched[-1].generated_tokens < 20
