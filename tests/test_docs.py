"""The Python examples of the README and the manual, with a tiny model in place of each real one."""

import json
import re
from functools import partial
from pathlib import Path

import pytest

from tests.fakes import builder, problems
from trl_search import SearchConfig, SearchRun
from trl_search.cli import main
from trl_search.improvement.launch import Launcher

PAGES = [path for path in (Path("README.md"), *sorted(Path("docs").glob("*.md"))) if "```python" in path.read_text()]


def adastar(trainer, **_):
    assert trainer.state.global_step == 1 and len(trainer.examples) > 0


def architecture(**_):
    run = SearchRun("mine")
    assert (run.stats["rollouts"], run.stats["unfinished"]) == (3 * 8, 0)
    assert run.record.read_settings().strategy["name"] == "FromTheBestOpening"


def branch_dpo(trainer, **_):
    assert "rewards/margins/branch" in trainer.state.log_history[-1]


def building(run, **_):
    assert run.stats["rollouts"] == len(run.rollouts) + len(run.load("rollouts", "test")) == 3 * 17
    assert run.record.read_settings().exported == {"max_solutions": 2, "test_size": 0.1}


def engines(builder, **_):
    assert builder.source.engine.use_vllm


def filtering(run, **_):
    assert len(run.scored) == 3 and len(run.selected) == sum(run.scored["selected"]) > 0


def grpo(trainer, **_):
    assert trainer.state.log_history[-1]["tokens/trained"] > 0


def improving(result, **_):
    assert (result.model_dir / "model.safetensors").exists() and result.problems["test"] == 4


def rewards(run, judge, **_):
    assert set(run.rollouts[0]["scores"]) == {"answer_reward", "is_short"} and judge.votes == 3


def training_rows(run, **_):
    assert run.record.read_settings().student and len(run.sft) > 0


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_the_examples_give_their_results(page, model_dir, tmp_path, monkeypatch):
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Launcher, "run", lambda self, words, *_: not main(words))  # Saves the stages' start-ups.
    Path("problems.jsonl").write_text("\n".join(map(json.dumps, problems(20 if "improve(" in code else 3))))
    if ".build(" not in code:
        builder(model_dir).build("problems.jsonl", SearchConfig("data"))
    code = re.sub(r'"(Qwen/[^"]*|sft-model)"', repr(model_dir), code).replace(", max_steps=500", "")
    code = re.sub(r'((?:DPO|AdaSTaR|GRPO)Config\("[^"]*")', r"\1, use_cpu=True, max_steps=1, report_to=[]", code)
    code = code.replace("AdaSTaRTrainer(", "partial(AdaSTaRTrainer, reward_func='tests.tiny.coin_reward')(")
    code = code.replace(", answer_reward, Search", ", __import__('tests.tiny').tiny.coin_reward, Search")
    code = code.replace("use_peft=True", "use_peft=True, max_total_tokens=500, max_completion_length=50")
    exec(code, names := {"__name__": __name__, "partial": partial})
    if "\nassert " not in code:  # Or else the page checks itself.
        globals()[page.stem.replace("-", "_")](**names)


@pytest.mark.parametrize("page", [Path("README.md"), Path("recipes/README.md"), *Path("docs").glob("*.md")], ids=str)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        assert (path := page.parent / target if target else page).exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
