import json
import random
import re
import time

import pytest

from tests.engines.test_chat import chat
from tests.fakes import ScriptedEngine, builder, problems, solver
from tests.stand_in import serve
from trl_search import DifficultyConfig, EvalConfig, SearchConfig, SearchDatasetBuilder
from trl_search.builder.projection import scale_up
from trl_search.cli import main
from trl_search.errors import InputError


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


@pytest.mark.parametrize(
    ("method", "config_type", "options", "rows"),
    [
        ("build", SearchConfig, {"max_rollouts": 7, "test_size": 0.5}, ["sft", "dpo", "stepwise"]),
        ("filter", DifficultyConfig, {}, ["selected"]),
        ("evaluate", EvalConfig, {"num_samples": 2}, []),
    ],
)
def test_a_pilot_of_all_problems_gives_the_runs_own_figures(model_dir, tmp_path, method, config_type, options, rows):
    search, config = builder(model_dir, ScriptedEngine(solver(0.2))), config_type(tmp_path / "run", **options)
    projection = search.dry_run(problems(8), config)
    assert not any(tmp_path.iterdir())
    stats = getattr(search, method)(problems(8), config).stats
    expected = {"problems": 8, "solved": stats["solved"], "rollouts": stats["rollouts"]}
    expected |= {"tokens": stats["generated_tokens"]} | {f"{name} rows": stats["rows"][name] for name in rows}
    projected = {name: estimate for name, estimate in projection.whole_run.items() if name != "seconds"}
    assert projected == {name: (value,) * 3 for name, value in expected.items()} and all(expected.values())


def test_the_pilot_is_drawn_from_the_whole_of_a_sorted_file(model_dir, tmp_path):
    search = builder(model_dir, engine := ScriptedEngine(solver(lambda n: n < 100)))
    _, low, high = search.dry_run(problems(200), EvalConfig(tmp_path)).whole_run["solved"]
    assert 60 < low < 100 < high < 140 and len({request.problem_id for request in engine.requests}) == 64


def test_a_pilot_that_solves_nothing_does_not_rule_solutions_out(model_dir, tmp_path):
    projection = builder(model_dir, ScriptedEngine(solver(0))).dry_run(problems(100), EvalConfig(tmp_path), 8)
    assert re.search(r"\nsolved +0 +0 +0 to 30\n.*The pilot solved nothing", str(projection), re.DOTALL)


def test_the_range_holds_the_true_total_about_95_times_in_100():
    rng = random.Random(0)
    values = [rng.gammavariate(4, 100) for _ in range(200)]
    estimates = [scale_up(rng.sample(values, 32), [1] * 32, 200) for _ in range(500)]
    assert 0.9 < sum(low <= sum(values) <= high for _, low, high in estimates) / 500 < 0.98


def test_a_budget_ends_the_projected_run(model_dir, tmp_path):
    config = EvalConfig(tmp_path, max_completion_length=200, max_total_tokens=5000)
    projection = builder(model_dir).dry_run(problems(200), config, pilot_problems=8)
    stats = builder(model_dir).evaluate(problems(200), config).stats
    assert projection.whole_run["tokens"] == pytest.approx([5000] * 3)
    assert projection.whole_run["problems"].mean == pytest.approx(stats["problems"], rel=0.1)
    assert re.search(r"`max_total_tokens` would end the run after about \d\d of the 200", str(projection))


def test_the_time_is_that_of_a_full_batch_and_not_of_the_pilots(model_dir, tmp_path, monkeypatch):
    class Gpu(ScriptedEngine):
        """A token takes 0.1 s on its own clock, however full the batch is."""

        now = 0.0

        def work(self):
            futures = [future for _, future in self._pending[: self.batch_size]]
            self._pending, waiting = self._pending[: self.batch_size], self._pending[self.batch_size :]
            while super().work():
                pass
            self._pending = waiting
            self.now += 0.1 * max((future.result().generated_tokens for future in futures), default=0)
            return bool(futures)

    engine = Gpu(lambda *_: "We add. " * 10, batch_size=32)
    monkeypatch.setattr(time, "monotonic", lambda: engine.now)
    projection = builder(model_dir, engine).dry_run(problems(320), EvalConfig(tmp_path), pilot_problems=4)
    seconds = builder(model_dir, engine).evaluate(problems(320), EvalConfig(tmp_path)).stats["seconds"]
    assert projection.whole_run["seconds"].mean == pytest.approx(seconds, rel=0.15) and seconds > 10


def test_it_shows_the_prompts_that_are_sent_and_needs_no_model_for_that(model_dir, tmp_path, caplog):
    rows = [{"question": "What is 9 + 9?", "answer": None}, {"question": "What is 8 + 8?", "answer": "8*2\n#### 16"}]
    config, engine = EvalConfig(tmp_path, few_shot_examples=problems(5, start=20)), ScriptedEngine()
    projection = builder(model_dir, engine).dry_run({"a": rows, "b": problems(5)}, config, pilot_problems=0)
    assert not engine.starts and projection.problems == 6 and "skipped: 1.\n  row 1 " in str(projection)
    shown = [message for message in caplog.messages if message.startswith("Row ")]
    builder(model_dir, engine).evaluate(rows, config)
    assert len(shown) == 4 and shown[0] == f"Row 2 of the dataset:\n{engine.prompts()[0]}\nReference: 16\n"


def test_an_earlier_run_is_checked_and_left_as_it_is(model_dir, tmp_path):
    """The Hub is out of reach, so opening the repository would fail."""
    run = builder(model_dir).build(problems(2), SearchConfig(tmp_path / "run", max_rollouts=3))
    before = snapshot(tmp_path)
    projection = builder(model_dir).dry_run(problems(4), SearchConfig(run.path, max_rollouts=3, push_to_hub=True))
    assert f"holds {run.stats['generated_tokens']:,} of the run's tokens already" in str(projection)
    for rows, config, message in [
        (problems(4), SearchConfig(run.path, temperature=0.5), "different setting of `temperature`"),
        (problems(4), SearchConfig(tmp_path), "already holds run"),
        ({"a": problems(4)}, EvalConfig(run.path), "holds a single run"),
        ({"a": problems(4)}, EvalConfig(tmp_path), "already holds run"),
    ]:
        with pytest.raises(InputError, match=message):
            builder(model_dir).dry_run(rows, config)
    assert snapshot(tmp_path) == before


def test_on_a_hosted_api_it_asks_for_the_pilot_and_one_short_burst(tmp_path, caplog):
    limits = []

    def api(request):
        limits.append(json.loads(request.body)["max_completion_tokens"])
        return chat(r"\boxed{0}", tokens=min(40, limits[-1]))

    with serve(api) as url:
        search = SearchDatasetBuilder("hosted-model", {"chat_api_base_url": url, "max_batch_size": 4})
        projection = search.dry_run(problems(50), EvalConfig(tmp_path), pilot_problems=2)
    assert limits == [2048] * 2 + [10] * 4 and projection.whole_run["tokens"].mean == pytest.approx(50 * 40)
    assert '"content": "What is 0 + 0?' in caplog.text


def test_the_command_on_the_default_engine(model_dir, tmp_path, capsys):
    (file := tmp_path / "problems.jsonl").write_text("\n".join(map(json.dumps, problems(30))))
    command = ["build", "--model_name_or_path", model_dir, "--dataset_name", str(file), "--max_rollouts", "3"]
    command += ["--output_dir", str(tmp_path / "run"), "--max_completion_length", "16", "--pilot_problems", "2"]
    with pytest.raises(SystemExit, match="only with `--dry_run`"):
        main(command)
    main([*command, "--dry_run"])
    printed = capsys.readouterr()
    assert re.search(r"\nproblems +2 +30\n.*\nrollouts +6 +90\n.*\ntime +\d+ s ", printed.out, re.DOTALL)
    assert "What is 2 + 2?" in printed.err and list(tmp_path.iterdir()) == [file]
