"""A run's README.md, whose metadata makes the folder a dataset repository."""

import re
import shlex
from importlib.resources import files as package_files
from typing import Any

import jinja2
import yaml

from trl_search.exports.citations import PAPERS
from trl_search.exports.commands import training_commands
from trl_search.record.record import Settings

CHART = "difficulty.svg"
_PAPERS = {"fastmcts": PAPERS["fastmcts"], "mcts": PAPERS["difficulty"]}
_LOCAL_OPTIONS = ("output_dir", "few_shot_examples", "exclude", "push_to_hub", "hub_dataset_id", "hub_public")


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
    options = {
        name: value for name, value in (settings.options | settings.exported).items() if name not in _LOCAL_OPTIONS
    }
    metadata: dict[str, Any] = {
        "task_categories": ["image-text-to-text" if settings.has_images else "text-generation"],
        "tags": ["trl-search", "trl", "reasoning", "synthetic", *filter(None, [options.get("strategy")])],
        "configs": configs,
    }
    if is_hub_id(settings.public_model):
        metadata["base_model"] = settings.public_model
    if is_hub_id(settings.dataset or ""):
        metadata["source_datasets"] = [settings.dataset]
    recipe = {"model_name_or_path": settings.public_model, "dataset_name": settings.dataset, **options}
    return render(
        "dataset.md",
        metadata=metadata,
        settings=settings,
        stats=stats,
        columns={name: list(columns[name]) for name in files},
        recipe={name: value for name, value in recipe.items() if value is not None},
        repo_id=repo_id,
        chart=CHART,
        paper=_PAPERS.get(options.get("strategy") or options.get("method", "")),
        commands=[shlex.join(command) for command in training_commands(settings.public_model, repo_id, stats)],
    )


def is_hub_id(name: str) -> bool:
    return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", name))


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"yaml": _yaml, "code": _inline_code, "block": _code_block, "number": "{:,}".format}
    source = package_files("trl_search.hub_cards").joinpath(template).read_text(encoding="utf-8")
    return environment.from_string(source).render(values)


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
