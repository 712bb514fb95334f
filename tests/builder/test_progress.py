"""The bar, the lines in `progress.log`, and `report_to`."""

import json
import os
import re
import subprocess
import sys
import time

import pytest

from tests import tiny
from tests.engines.sampled import engine_for, varied_requests
from tests.fakes import ScriptedEngine, builder, problems, solver
from trl_search import EvalConfig, SearchConfig
from trl_search.builder import progress, tracking
from trl_search.builder.progress import Counts, Workload
from trl_search.errors import InputError

LAST = r"100%.*8/8 problems, 75% solved, {:,} tokens, [\d,]+ tokens/s, 00:00 left"


def lines(folder):
    return (folder / "progress.log").read_text().splitlines()


@pytest.mark.parametrize("terminal", [True, False])
def test_the_bar_and_the_log_end_on_the_runs_numbers(model_dir, tmp_path, capsys, monkeypatch, terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    search = builder(model_dir, ScriptedEngine(solver(lambda n: n % 4 > 0)))
    last = LAST.format(search.build(problems(8), SearchConfig(tmp_path)).stats["generated_tokens"])
    shown = capsys.readouterr().err
    assert re.search(last, shown) and ("\r" in shown) == terminal
    assert re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d " + last, lines(tmp_path)[-1])

    earlier = lines(tmp_path)
    search.build(problems(8), SearchConfig(tmp_path))
    assert lines(tmp_path)[:-1] == earlier and " 0 tokens, " in lines(tmp_path)[-1]


def test_it_moves_before_any_rollout_has_ended(model_dir, tmp_path, monkeypatch):
    class Slow(ScriptedEngine):
        drawn = 0

        def tokens_drawn(self):
            return self.drawn

        def work(self):
            if not self.drawn:
                wait_for("0%  0/1 problems, waiting for the first tokens")
                self.drawn = 50
                wait_for(r"25%  0/1 problems, 50 tokens, [\d,]+ tokens/s, \? left")
            return super().work()

    def wait_for(line):
        deadline = time.monotonic() + 30
        while not ((log := tmp_path / "progress.log").exists() and re.search(line, log.read_text())):
            assert time.monotonic() < deadline
            time.sleep(0.01)

    monkeypatch.setattr(progress, "BAR_SECONDS", 0.01)
    monkeypatch.setattr(progress, "LINE_SECONDS", 0)
    assert builder(model_dir, Slow()).evaluate(problems(1), EvalConfig(tmp_path, max_completion_length=200)).rollouts


@pytest.mark.parametrize("architecture", ["llama", "gemma2"])
def test_the_default_engine_counts_each_token_when_it_is_drawn(architecture):
    engine, counts = engine_for(tiny.model(architecture), max_batch_size=4), [0]
    engine.start()
    futures = [engine.submit(request) for request in varied_requests()]
    while engine.work():
        counts.append(engine.tokens_drawn())
    engine.close()
    assert counts[1] > 0 and all(0 <= after - before <= 4 for before, after in zip(counts, counts[1:], strict=False))
    assert engine.tokens_drawn() == counts[-1] == sum(future.result().generated_tokens for future in futures)


@pytest.mark.parametrize(
    ("counts", "tokens", "done", "left"),
    [
        (Counts(finished=2, open_rollouts=2, rollouts=10, generated_tokens=500), float("inf"), 0.25, 180),
        (Counts(finished=6, replayed=5, rollouts=4, generated_tokens=200), float("inf"), 0.6, 240),
        (Counts(finished=1, rollouts=4, generated_tokens=200), 400, 0.5, 60),
    ],
)
def test_the_time_left_allows_for_resumed_work_and_the_budget(counts, tokens, done, left):
    workload = Workload(problems=10, rollouts=4, length=100, tokens=tokens)
    assert (workload.share_done(counts), workload.seconds_left(counts, 60)) == pytest.approx((done, left))


SEARCH_TWICE = """
import json, sys
from tests.fakes import builder, problems
from trl_search import EvalConfig

model, folder = sys.argv[1:]
config = EvalConfig(folder, report_to="trackio", project="tests", run_name="twice")
stats = [builder(model).evaluate(problems(count), config).stats for count in (4, 10)]

from trackio.sqlite_storage import SQLiteStorage
with open(f"{folder}/seen.json", "w") as file:
    json.dump([stats, SQLiteStorage.get_logs("tests", "twice"), SQLiteStorage.get_run_config("tests", "twice")], file)
"""


def test_trackio_gets_the_curves_and_the_scores_of_a_resumed_run(model_dir, tmp_path):
    """In a process of its own, because trackio takes over signals and the console."""
    local = {name: value for name, value in os.environ.items() if not name.startswith("TRACKIO_")}
    command = [sys.executable, "-c", SEARCH_TWICE, model_dir, tmp_path / "run"]
    subprocess.run(command, env=local | {"TRACKIO_DIR": str(tmp_path / "trackio")}, check=True)
    (first, second), logs, config = json.loads((tmp_path / "run" / "seen.json").read_text())
    scores = [(log["step"], log["results/accuracy"]) for log in logs if "results/accuracy" in log]
    assert scores == [(stats["generated_tokens"], stats["scores"]["accuracy"]["mean"]) for stats in (first, second)]
    last = [log for log in logs if "search/accuracy" in log][-1]
    assert (last["search/finished_problems"], last["search/accuracy"]) == (
        10,
        (second["correct"] - first["correct"]) / 6,
    )
    assert config["kind"] == "eval" and "report_to" not in (tmp_path / "run" / "README.md").read_text()


def test_a_tracker_that_is_unknown_or_missing_is_refused_before_anything_is_written(model_dir, tmp_path, monkeypatch):
    with pytest.raises(InputError, match="and not 'trakio'"):
        SearchConfig(tmp_path, report_to=["trakio"])
    assert SearchConfig(tmp_path, report_to="none").report_to == []
    monkeypatch.setattr(tracking, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="pip install wandb"):
        builder(model_dir).build(problems(1), SearchConfig(tmp_path, report_to="wandb"))
    assert not any(tmp_path.iterdir())
