"""The Python examples of the README and the manual, with a tiny model in place of each real one."""

import json
import re
from functools import partial
from pathlib import Path

import pytest

from tests.fakes import builder, problems
from trl_search import SearchConfig

PAGES = [path for path in (Path("README.md"), *sorted(Path("docs").glob("*.md"))) if "```python" in path.read_text()]


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_the_examples_run(page, model_dir, tmp_path, monkeypatch):
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    monkeypatch.chdir(tmp_path)
    Path("problems.jsonl").write_text("\n".join(map(json.dumps, problems(3))))
    if ".build(" not in code:
        builder(model_dir).build("problems.jsonl", SearchConfig("data"))
    code = re.sub(r'"(Qwen/[^"]*|sft-model)"', repr(model_dir), code).replace(", max_steps=500", "")
    code = re.sub(r'((?:DPO|AdaSTaR)Config\("[^"]*")', r"\1, use_cpu=True, max_steps=1, report_to=[]", code)
    code = code.replace("AdaSTaRTrainer(", "partial(AdaSTaRTrainer, reward_func='tests.tiny.coin_reward')(")
    exec(code, {"__name__": __name__, "partial": partial})


def test_the_first_four_packages_know_nothing_of_the_rest_and_search_needs_no_torch():
    for package in ("problems", "answers", "search", "engines"):
        banned = "builder|trainers|publish|cli" + "|engines" * (package == "search")
        for path in Path("trl_search", package).glob("*.py"):
            assert not re.search(rf"trl_search\.({banned})\b", path.read_text()), path
            assert package != "search" or "import torch" not in path.read_text(), path
