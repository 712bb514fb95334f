"""The content of a run's `run.json`. It never holds a key or a server's address."""

import hashlib
import json
import os
from dataclasses import dataclass, field
from typing import Any

from trl_search.engines.templates import ChatTemplate
from trl_search.options import pick
from trl_search.rewards.rewards import Rewards
from trl_search.search.catalog import strategy_name
from trl_search.search.rows import RowRules
from trl_search.search.strategy import Strategy

FORMAT = 2
UNNAMED = "UNNAMED_DATASET"
"""In place of data that was given as an object in Python."""
RETIRED_OPTIONS = ("was_adaptive", "rescue")
"""They say how version 0.1 made some of a run's rollouts, which its card has to tell."""


@dataclass
class Settings:
    kind: str
    """`build`, `filter` or `eval`."""
    options: dict[str, Any]
    """The run's config."""
    strategy: dict[str, Any]
    """Its `name` and its `options`."""
    rewards: list[dict[str, Any]]
    """For each, the `name` of its score, its `path`, `fingerprint` and `threshold`, and if it is `importable`."""
    splitter: dict[str, Any]
    """The step splitter's `path` and `fingerprint`."""
    experiment: dict[str, Any]
    """What else must not change, such as the weights."""
    template: dict[str, Any] | None
    """The model's `ChatTemplate`. A chat-only API has none."""
    model: str
    """As it was given, for the commands that are printed."""
    public_model: str
    exported: dict[str, Any] = field(default_factory=dict)
    """Options that `export` has changed since."""
    student: dict[str, Any] | None = None
    """The `name` and the `template` of another model that the rows are written for."""
    dataset: str | None = None
    """The source's Hub id or file name."""
    features: dict[str, Any] | None = None
    has_images: bool = False
    has_tools: bool = False
    trained_on: int | None = None
    """Of an evaluation's problems, how many the model was trained on, if that is known."""
    migrated: bool = False
    """Whether it comes from format 1, which knew less of the strategy and the functions, and has not run since."""
    grading: int = 0
    """Which folder holds the problems and the log. Regrading fills the next, and then switches over."""
    format: int = FORMAT

    @property
    def export_options(self) -> dict[str, Any]:
        return self.options | self.exported

    @property
    def is_plain(self) -> bool:
        return self.template is not None and self.template["source"] is None

    @property
    def plan(self) -> str:
        """Stands for all that decides when a problem is finished. A mark made under another plan says nothing."""
        rules = [name for name in ("keep_flawed", "require_format") if self.options.get(name)]
        plan = json.dumps([self.strategy, self.options["max_completion_length"], *rules], sort_keys=True)
        return hashlib.sha256(plan.encode()).hexdigest()[:8]

    def row_rules(self) -> RowRules | None:
        return pick(RowRules, self.export_options) if self.kind == "build" else None

    def chat_template(self) -> ChatTemplate | None:
        return (
            ChatTemplate(**self.template, kwargs=self.options["chat_template_kwargs"] or {}) if self.template else None
        )


def describe_strategy(strategy: Strategy) -> dict[str, Any]:
    attributes = {"max_rollouts": strategy.max_rollouts} | vars(strategy)
    options = {name: storable(value) for name, value in attributes.items() if not name.startswith("_")}
    return {
        "name": strategy_name(strategy),
        "options": {name: each for name, each in options.items() if each != UNNAMED},
    }


def describe_rewards(rewards: Rewards) -> list[dict[str, Any]]:
    return [
        {"name": each.name, **vars(each.identity), "threshold": each.threshold, "importable": each.is_importable}
        for each in rewards.each
    ]


def storable(value: Any) -> Any:
    """Options may hold paths, and data where the command line has its name."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, list | tuple):
        return UNNAMED if any(isinstance(item, dict) for item in value) else list(map(storable, value))
    if type(value) is dict and all(isinstance(key, str) for key in value):
        return json.loads(json.dumps(value, default=storable))
    return value if isinstance(value, str | int | float | None) else UNNAMED
