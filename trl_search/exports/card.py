"""A run's README.md, whose metadata makes the folder a dataset repository."""

import re
import shlex
from dataclasses import replace
from functools import cache
from importlib.resources import files as package_files
from typing import Any

import jinja2
import yaml

from trl_search.exports.citations import PAPERS
from trl_search.exports.commands import caveats, evaluation_commands, import_path, reward_options, training_commands
from trl_search.exports.left_out import left_out
from trl_search.files import is_hub_id, public_name
from trl_search.record.settings import RETIRED_OPTIONS, Settings
from trl_search.search.catalog import NAMES

CHART = "difficulty.svg"
_PAPERS = {"fastmcts": PAPERS["fastmcts"], "mcts": PAPERS["difficulty"]}
_NOT_IN_A_RECIPE = ("output_dir", "push_to_hub", "hub_dataset_id", "hub_public", *RETIRED_OPTIONS)


def dataset_card(
    settings: Settings,
    stats: dict[str, Any],
    files: dict[str, dict[str, list[str]]],
    columns: dict[str, Any],
    repo_id: str = ".",
) -> str:
    configs = [
        {"config_name": name, "data_files": [{"split": split, "path": paths} for split, paths in splits.items()]}
        for name, splits in files.items()
    ]
    # Only the usual default is marked: training on `rollouts` by accident would teach the wrong answers too.
    if configs and configs[0]["config_name"] == next(iter(columns)):
        configs[0]["default"] = True  # type: ignore[assignment]
    strategy, recipe = settings.strategy["name"], _recipe(settings)
    shown = replace(settings, model=settings.public_model)
    commands = training_commands(shown, stats, repo_id, public=True) + evaluation_commands(shown, stats, public=True)
    metadata: dict[str, Any] = {
        "task_categories": ["image-text-to-text" if settings.has_images else "text-generation"],
        "tags": ["trl-search", "trl", "reasoning", "synthetic", *[strategy] * (settings.kind == "build")],
        "configs": configs,
    }
    if is_hub_id(settings.public_model):
        metadata["base_model"] = settings.public_model
    if is_hub_id(settings.dataset or ""):
        metadata["source_datasets"] = [settings.dataset]
    return render(
        "dataset.md",
        metadata=metadata,
        settings=settings,
        stats=stats,
        columns={name: list(columns[name]) for name in files},
        recipe=recipe,
        rewards=[reward["path"].replace(":", ".", 1) for reward in settings.rewards],
        repo_id=repo_id,
        built_in=NAMES.values(),
        chart=CHART,
        paper=_PAPERS.get(strategy),
        commands=list(map(shlex.join, commands)),
        caveats=caveats(f"{commands} {_yaml(recipe)}"),
        left_out=left_out(stats),
    )


def _recipe(settings: Settings) -> dict[str, Any]:
    """The options that make the run again. Of a local path it has only the last part."""
    options = {name: value for name, value in settings.export_options.items() if name not in _NOT_IN_A_RECIPE}
    if examples := options["few_shot_examples"]:
        options["few_shot_examples"] = public_name(examples)
    if excluded := options["exclude"]:
        options["exclude"] = list(map(public_name, excluded))
    splitter = import_path(settings.splitter)
    recipe = {
        "model_name_or_path": settings.public_model,
        "dataset_name": settings.dataset,
        "step_splitter": None if splitter == "trl_search.split_steps" else splitter,
        **options,
        **reward_options(settings),
    }
    return {name: value for name, value in recipe.items() if value is not None}


def render(template: str, **values: Any) -> str:
    return _compiled(template).render(values)


@cache
def _compiled(template: str) -> jinja2.Template:
    environment = jinja2.Environment(
        trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"yaml": _yaml, "code": _inline_code, "block": _code_block, "number": "{:,}".format}
    source = package_files("trl_search.hub_cards").joinpath(template).read_text(encoding="utf-8")
    return environment.from_string(source)


def _yaml(value: Any) -> str:
    return yaml.safe_dump(value, sort_keys=False, allow_unicode=True, width=1000).rstrip()


def _fence(text: str, shortest: int) -> str:
    """More backticks than the text has in a row, so that users' text cannot get out and become markup."""
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def _inline_code(text: str) -> str:
    text = " ".join(str(text).split()).replace("|", r"\|")
    return f"{_fence(text, 1)} {text} {_fence(text, 1)}" if "`" in text else f"`{text}`"


def _code_block(text: str, language: str) -> str:
    return f"{_fence(text, 3)}{language}\n{text}\n{_fence(text, 3)}"
