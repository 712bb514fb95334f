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


def test_it_holds_its_images(vlm_dir, tmp_path):
    rows = Dataset.from_list([{"question": "Find x", "answer": 1, "image": tiny.picture("red", (900, 600))}])
    run = SearchDatasetBuilder(vlm_dir).build(
        rows, SearchConfig(tmp_path / "run", max_rollouts=1, max_completion_length=4)
    )
    assert 'src="data:image/webp;base64,' in dom(run.path / "report.html", tmp_path)
