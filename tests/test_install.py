"""What `pip install` gives, used from outside the checkout."""

import json
import os
import shutil
import subprocess
import sys

from tests.fakes import problems


def test_a_built_wheel_builds_a_dataset_with_its_card_and_report(model_dir, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in ("trl_search", "hub_cards"):
        shutil.copytree(folder, source / folder)
    for file in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(file, source)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", site, source], check=True)

    (tmp_path / "problems.jsonl").write_text("\n".join(map(json.dumps, problems(2))))
    (tmp_path / "where.py").write_text(
        f"import trl_search\nassert trl_search.__file__.startswith({str(site)!r})\nreward = trl_search.answer_reward"
    )
    command = [site / "bin" / "trl-search", "build", "--model_name_or_path", model_dir, "--output_dir", "run"]
    command += ["--dataset_name", "problems.jsonl", "--max_completion_length", "20", "--reward_func", "where.reward"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}, check=True)
    assert "config_name: rollouts" in (tmp_path / "run" / "README.md").read_text()
    assert "<svg" in (tmp_path / "run" / "report.html").read_text()
