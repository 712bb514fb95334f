"""The report, as headless Chromium shows it."""

import os
import re
import shutil
import subprocess

import pytest
from datasets import Dataset

from tests import tiny
from tests.fakes import ScriptedEngine, builder, problems, solver
from trl_search import SearchConfig, SearchDatasetBuilder
from trl_search.cli import main
from trl_search.errors import InputError
from trl_search.exports import report

ATTACK = '</div><script>document.title="hacked"</script><img src=x onerror="document.title=`hacked`">'


def dom(path, tmp_path):
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed.")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom"
    command = [
        chromium,
        *flags.split(),
        "--host-resolver-rules=MAP * ~NOTFOUND",
        f"--user-data-dir={tmp_path / 'profile'}",
        path.as_uri(),
    ]
    return subprocess.run(
        command + ["--no-sandbox"] * (os.geteuid() == 0), capture_output=True, text=True, check=True, timeout=120
    ).stdout


def test_it_shows_a_sample_of_trees_and_pairs_and_text_stays_text(model_dir, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "SAMPLE", 3)
    rows = [row | {"question": row["question"] + ATTACK} for row in problems(8)]
    engine = ScriptedEngine(lambda *request: solver()(*request).replace("So the", "<b>So</b> the"))
    run = builder(model_dir, engine).build(rows, SearchConfig(tmp_path / "run"))
    (run.path / "report.html").unlink()
    main(["report", str(run.path)])

    page = dom(run.path / "report.html", tmp_path)
    assert page.count('<details class="problem') == 3 and "A random sample of 3 problems" in page
    assert page.count('<div class="pair">') == 15 and page.count("<svg") == 2 and "--hue:135" in page
    axes = re.findall(r"<text[^>]*>([^<]*)</text>", page.split("<svg")[2])
    assert axes[4:6] == [f"{run.stats['generated_tokens'] / 1000:.3g}k", str(run.stats["distinct_correct"])]
    assert "<script" not in page and "<img" not in page and "&lt;script&gt;" in page and "&lt;b&gt;So" in page
    assert not re.search(r"(src|href)=\"(?!data:)", page)


def test_any_one_tree_is_shown_whole_even_while_a_job_has_the_run(model_dir, tmp_path, capsys):
    rows = [row | {"answer": "Mind each word. " * 300 + ATTACK} for row in problems(3)]
    search = builder(model_dir, reward_func=tiny.coin_reward)
    run = search.build(rows, SearchConfig(tmp_path / "run", max_rollouts=9, stop_early=False))
    with run.record.locked():
        main(["report", str(run.path), "--problem", "2"])
    assert capsys.readouterr().out == f"Wrote {run.path / 'report-2.html'}\n"

    page = dom(run.path / "report-2.html", tmp_path)
    rollouts = [row for row in run.rollouts if "What is 1 + 1?" in row["prompt"][0]["content"]]
    assert all(step in page for row in rollouts for step in row["text"].split("\n\n")) and "What is 0" not in page
    assert page.count("<tr>") == 1 + len(rollouts) == 10 and page.count("Mind each word.") == 300
    assert "<script" not in page and "<img" not in page and "&lt;script&gt;" in page
    assert run.report(rollouts[0]["problem_id"]) == run.path / "report-2.html"


def test_a_problem_without_a_tree_gets_the_reason(model_dir, tmp_path):
    config = SearchConfig(tmp_path, max_completion_length=200, max_total_tokens=200)
    run = builder(model_dir).build([{"question": "Why?", "answer": None}, *problems(2)], config)
    for problem, message in [(1, "Row 1 was skipped: "), (3, "has not reached it"), (0, "from 1 to 3"), ("", "1 to")]:
        with pytest.raises(InputError, match=message):
            run.report(problem)


def test_it_holds_its_images(vlm_dir, tmp_path):
    rows = Dataset.from_list([{"question": "Find x", "answer": 1, "image": tiny.picture("red", (900, 600))}])
    run = SearchDatasetBuilder(vlm_dir).build(
        rows, SearchConfig(tmp_path / "run", max_rollouts=1, max_completion_length=4)
    )
    assert 'src="data:image/webp;base64,' in dom(run.path / "report.html", tmp_path)
