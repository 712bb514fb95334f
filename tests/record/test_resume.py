import errno
import json
import multiprocessing
import os
import random
import shutil
import signal
import time
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
from datasets import Dataset, load_dataset

from tests import tiny
from tests.fakes import ScriptedEngine, builder, problems, solver
from trl_search import DifficultyConfig, SearchConfig, SearchRun, answer_reward
from trl_search.errors import InputError, RunError
from trl_search.record.log import LogWriter
from trl_search.record.record import Record
from trl_search.search.strategy import Strategy


def datasets_of(run):
    return {name: run.load(name).to_list() for name in ("sft", "dpo", "stepwise", "rollouts")}


def log_of(folder):
    return folder / "record" / "grading-0" / "rollouts-0.jsonl"


@pytest.fixture(scope="module")
def unbroken(model_dir, tmp_path_factory):
    return builder(model_dir).build(problems(12), SearchConfig(tmp_path_factory.mktemp("unbroken")))


def test_twenty_kills_lose_and_double_nothing(model_dir, tmp_path, unbroken):
    def slowly(prompt, prefix, rng):
        time.sleep(0.01)
        return solver()(prompt, prefix, rng)

    search, rng = builder(model_dir, ScriptedEngine(slowly)), random.Random(0)
    for _ in range(20):
        job = multiprocessing.get_context("fork").Process(
            target=search.build, args=(problems(12), SearchConfig(tmp_path))
        )
        job.start()
        job.join(rng.uniform(0, 0.3))
        job.kill()
        job.join()
    logged = log_of(tmp_path).read_bytes().count(b'"seconds"')
    engine = ScriptedEngine()
    assert datasets_of(builder(model_dir, engine).build(problems(12), SearchConfig(tmp_path))) == datasets_of(unbroken)
    assert logged > 0 and logged + len(engine.requests) == unbroken.stats["rollouts"]


@pytest.mark.parametrize("seed", range(6))
def test_a_log_torn_at_any_byte_resumes(seed, model_dir, tmp_path, unbroken):
    shutil.copytree(unbroken.path, tmp_path, dirs_exist_ok=True)
    os.truncate(log_of(tmp_path), random.Random(seed).randrange(log_of(tmp_path).stat().st_size))
    assert datasets_of(builder(model_dir).build(problems(12), SearchConfig(tmp_path))) == datasets_of(unbroken)


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_an_interrupt_or_a_full_disk_in_mid_line_loses_nothing(fault, model_dir, tmp_path, unbroken, monkeypatch):
    write = LogWriter._write

    def fail_later(self, entry):
        if self._file.tell() > 20_000:
            self._file.write(b'{"problem":"half')
            raise fault
        write(self, entry)

    with monkeypatch.context() as patch, pytest.raises(type(fault)):
        patch.setattr(LogWriter, "_write", fail_later)
        builder(model_dir).build(problems(12), SearchConfig(tmp_path))
    assert 0 < SearchRun(tmp_path).export().stats["rollouts"] < unbroken.stats["rollouts"]
    assert datasets_of(builder(model_dir).build(problems(12), SearchConfig(tmp_path))) == datasets_of(unbroken)


def test_a_terminated_job_leaves_no_lock_and_a_live_one_keeps_others_out(model_dir, tmp_path):
    context = multiprocessing.get_context("fork")
    working = context.Event()
    stalled = builder(model_dir, ScriptedEngine(lambda *_: (working.set(), time.sleep(60))))
    job = context.Process(target=stalled.build, args=(problems(2), SearchConfig(tmp_path)))
    job.start()
    assert working.wait(30)
    with pytest.raises(InputError, match="Another job"):
        builder(model_dir).build(problems(2), SearchConfig(tmp_path))
    job.terminate()
    job.join()
    assert job.exitcode == -signal.SIGTERM
    assert builder(model_dir).build(problems(2), SearchConfig(tmp_path)).stats["solved"] == 2


def test_a_larger_budget_and_more_problems_grow_the_same_trees(model_dir, tmp_path, unbroken):
    first = builder(model_dir).build(problems(8)[::-1], SearchConfig(tmp_path, max_rollouts=4)).stats["rollouts"]
    engine = ScriptedEngine()
    assert datasets_of(builder(model_dir, engine).build(problems(12), SearchConfig(tmp_path))) == datasets_of(unbroken)
    assert first + len(engine.requests) == unbroken.stats["rollouts"]
    builder(model_dir, engine := ScriptedEngine()).build(problems(12), SearchConfig(tmp_path))
    assert engine.starts == 0


def test_a_larger_length_limit_lets_cut_off_rollouts_finish(model_dir, tmp_path):
    short = builder(model_dir).build(problems(4), SearchConfig(tmp_path, max_completion_length=100, max_rollouts=7))
    beginnings = list(short.rollouts["text"])
    assert short.stats["truncated"] == 28
    run = builder(model_dir).build(problems(4), SearchConfig(tmp_path, max_rollouts=7))
    assert (run.stats["rollouts"], run.stats["truncated"]) == (28, 0) and run.stats["correct"] > 5
    assert all(text.startswith(start) for text, start in zip(run.rollouts["text"], beginnings, strict=True))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"config": {"temperature": 0.5}}, r"`temperature` \(1.0 then, 0.5 now\)"),
        ({"config": {"strategy": "rejection"}}, "`strategy`"),
        ({"config": {"instruction": "Be brief."}}, "`instruction`"),
        ({"config": {"max_completion_length": 400}}, "can only be raised"),
        ({"builder": {"processing_class": tiny.tokenizer(" " + tiny.CHATML)}}, "`chat template`"),
        ({"builder": {"reward_func": tiny.coin_reward}}, "`reward function`.*--regrade"),
        ({"rows": [{"question": "What is 0 + 0 ?", "answer": "0"}]}, "row 1 .*has changed"),
        ({"rows": [{"question": "What is 0 + 0?", "answer": "1"}]}, "reference of row 1 was '0' and is now '1'"),
    ],
)
def test_a_change_that_would_mix_experiments_is_refused_by_name(change, message, model_dir, tmp_path):
    before = datasets_of(builder(model_dir).build(problems(1), SearchConfig(tmp_path)))
    with pytest.raises(InputError, match=message):
        builder(model_dir, **change.get("builder", {})).build(
            change.get("rows", problems(1)), SearchConfig(tmp_path, **change.get("config", {}))
        )
    assert datasets_of(SearchRun(tmp_path).export()) == before


def test_weights_are_known_by_their_content_and_not_their_folder(model_dir, tmp_path):
    builder(model_dir).build(problems(1), SearchConfig(tmp_path / "run"))
    builder(shutil.copytree(model_dir, tmp_path / "moved")).build(problems(1), SearchConfig(tmp_path / "run"))
    tiny.model(seed=1).save_pretrained(tmp_path / "moved")
    with pytest.raises(InputError, match="`weights`"):
        builder(tmp_path / "moved").build(problems(1), SearchConfig(tmp_path / "run"))


def test_someone_elses_files_are_never_touched(model_dir, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(InputError, match="already holds README.md"):
        builder(model_dir).build(problems(1), SearchConfig(tmp_path))
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("README.md", "mine")]

    run = builder(model_dir).build(problems(1), SearchConfig(tmp_path / "run"))
    (run.path / "dpo" / "mine.parquet").write_text("mine")
    assert [path.name for path in run.export(max_pairs=0).path.glob("dpo/*")] == ["mine.parquet"]


def test_an_export_with_other_caps_is_what_load_dataset_then_serves(tmp_path, unbroken):
    shutil.copytree(unbroken.path, tmp_path, dirs_exist_ok=True)
    assert len(load_dataset(str(tmp_path), "sft")["train"]) > 12
    run = SearchRun(tmp_path).export(max_solutions=1)
    assert len(load_dataset(str(tmp_path), "sft")["train"]) == len(run.sft) == len(run.export().sft) == 12
    with pytest.raises(InputError, match="`temperature` cannot be changed"):
        run.export(temperature=0)


def test_a_test_split_never_divides_a_problem(tmp_path, unbroken):
    run = SearchRun(shutil.copytree(unbroken.path, tmp_path / "run")).export(test_size=0.4)
    sides = [
        {row["problem_id"] for name in run.files for row in load_dataset(str(run.path), name)[split]}
        for split in ("train", "test")
    ]
    assert all(sides) and not sides[0] & sides[1] and len(sides[0] | sides[1]) == 12


def test_regrading_replaces_every_verdict_and_the_run_can_go_on(model_dir, tmp_path):
    config = SearchConfig(tmp_path, max_rollouts=7, stop_early=False)
    run = builder(model_dir).build(problems(3), config)
    before = list(run.rollouts["correct"])
    with pytest.raises(RunError, match="Nothing changed"):
        run.regrade(lambda **_: [1 / 0])
    corrected = [row | {"answer": int(row["answer"]) + 1} for row in problems(3)]
    assert list(run.regrade(problems=corrected).rollouts["correct"]) == [not verdict for verdict in before]
    config.max_rollouts = 9
    assert builder(model_dir).build(corrected, config).stats["rollouts"] == 27
    assert [path.name for path in Record(tmp_path).folder.glob("grading-*")] == ["grading-1"]

    run.regrade(tiny.coin_reward)
    assert list(run.rollouts["reward"]) == tiny.coin_reward(list(run.rollouts["text"]))
    with pytest.raises(InputError, match="graded by coin_reward"):
        run.regrade()


def test_a_column_that_the_reward_reads_may_not_change_and_another_may(model_dir, tmp_path):
    def build(**columns):
        rows = [problems(1)[0] | {"limit": (1, 2), "note": "a"} | columns]
        return builder(model_dir, reward_func=lambda limit, **_: limit[0][:1]).build(
            rows, SearchConfig(tmp_path, max_rollouts=1)
        )

    assert build().stats == build(note="b").stats
    with pytest.raises(InputError, match="The column `limit` of row 1, which the reward reads, has changed"):
        build(limit=(0, 2))


def test_an_edited_reward_and_a_numpy_option_are_refused_by_name(model_dir, tmp_path):
    def build(weight, temperature):
        reward = partial(lambda weight, **_: [weight], weight=weight)
        builder(model_dir, reward_func=reward).build(
            problems(1), SearchConfig(tmp_path, temperature=temperature, max_rollouts=np.int64(1))
        )

    build(1, np.float64(0.5))
    build(1, 0.5)
    with pytest.raises(InputError, match="`reward function`.*other code, arguments or constants.*--regrade"):
        build(0, 0.5)
    with pytest.raises(InputError, match=r"`temperature` \(0.5 then, 0.25 now\)"):
        build(1, np.float32(0.25))


@dataclass
class Openings(Strategy):
    max_rollouts: int
    width: int

    def ask(self, tree):
        return [tree.root] * min(self.width, self.max_rollouts - len(tree.rollouts))


@dataclass
class OpeningsConfig(SearchConfig):
    width: int = 2

    def make_strategy(self):
        return Openings(self.max_rollouts, self.width)


def test_a_strategy_of_ones_own_is_recorded_finishes_exports_and_resumes(model_dir, tmp_path):
    builder(model_dir).build(problems(2), OpeningsConfig(tmp_path, max_rollouts=3))
    run = builder(model_dir).build(problems(2), OpeningsConfig(tmp_path, max_rollouts=4)).export(max_pairs=1).regrade()
    assert (run.stats["rollouts"], run.stats["unfinished"]) == (8, 0)
    assert run.record.read_settings().strategy == {"name": "Openings", "options": {"max_rollouts": 4, "width": 2}}
    card = (tmp_path / "README.md").read_text()
    assert "`Openings`" in card and "FastMCTS" not in card and "- fastmcts" not in card
    with pytest.raises(InputError, match=r"`width` \(2 then, 3 now\)"):
        builder(model_dir).build(problems(2), OpeningsConfig(tmp_path, max_rollouts=4, width=3))


def test_a_problem_is_unfinished_again_under_a_larger_plan_or_other_verdicts(model_dir, tmp_path):
    def interrupted(*_):
        raise KeyboardInterrupt

    config = {"strategy": "rejection", "max_solutions": 1}
    run = builder(model_dir, ScriptedEngine(solver(1))).build(problems(2), SearchConfig(tmp_path, **config))
    assert (
        run.stats["unfinished"],
        run.regrade(lambda **_: [0.0]).stats["unfinished"],
        run.regrade(answer_reward).stats["unfinished"],
    ) == (0, 2, 0)
    with pytest.raises(KeyboardInterrupt):
        builder(model_dir, ScriptedEngine(interrupted)).build(
            problems(2), SearchConfig(tmp_path, strategy="rejection")
        )
    assert run.export().stats["unfinished"] == 2


def test_the_log_is_read_whatever_the_order_of_its_keys(tmp_path, unbroken):
    shutil.copytree(unbroken.path, tmp_path, dirs_exist_ok=True)
    lines = log_of(tmp_path).read_text().splitlines()
    log_of(tmp_path).write_text("".join(json.dumps(json.loads(line), sort_keys=True) + "\n" for line in lines))
    assert datasets_of(SearchRun(tmp_path).export()) == datasets_of(unbroken)


@pytest.mark.parametrize("corrected", [2.5, "5/2"])
def test_a_regrade_takes_references_of_another_type_as_typed(corrected, model_dir, tmp_path):
    def rows(answer):
        return Dataset.from_list([{"question": "What is 1 + 1?", "answer": answer}])

    run = builder(model_dir).filter(rows(2), DifficultyConfig(tmp_path))
    assert list(run.regrade(problems=rows(corrected)).export().scored["answer"]) == [corrected]


def test_problems_that_are_excluded_later_leave_the_data_and_keep_their_rollouts(model_dir, tmp_path):
    def build(**options):
        return builder(model_dir, engine).build(problems(3), SearchConfig(tmp_path, max_rollouts=3, **options))

    engine = ScriptedEngine()
    before = build().rollouts.to_list()
    run = build(exclude=[problems(1)]).regrade(problems=problems(3))
    assert run.stats["excluded"] == 1 and run.rollouts.to_list() == before[3:]
    assert build().rollouts.to_list() == before and len(engine.requests) == 9
