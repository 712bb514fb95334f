"""The commands that follow a run, for its summary and its card. They keep its rewards, lengths and test sets."""

import json
import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from trl_search.errors import InputError
from trl_search.files import public_name
from trl_search.problems.held_out import COLUMN_OPTIONS, column_options
from trl_search.record.settings import UNNAMED, Settings

Command = list[str]
DEFAULT_REWARD = "trl_search.answer_reward"
YOUR_MODULE = "YOUR_MODULE"
"""In place of the module of a reward that cannot be imported as it was used, such as a lambda or a `partial`."""

_JUDGE = re.compile(r"trl_search:judge_(?P<model>.*)_(?P<votes>\d+)_votes_[0-9a-f]{8}")
_PROMPT_OPTIONS = ("instruction", "system_prompt", "chat_template_kwargs", "stop_strings")


def import_path(function: dict[str, Any]) -> str:
    module, _, name = function["path"].partition(":")
    importable = function.get("importable", module != "__main__" and name.isidentifier())
    return f"{module}.{name}" if importable else f"{YOUR_MODULE}.{name if name.isidentifier() else 'function'}"


def reward_options(settings: Settings) -> dict[str, Any]:
    """What grades as the run did, under the names that `trl-search` has for it."""
    judges = [_JUDGE.fullmatch(reward["path"]) for reward in settings.rewards]
    functions = [import_path(reward) for reward, judge in zip(settings.rewards, judges, strict=True) if not judge]
    options: dict[str, Any] = {"reward_func": functions} if functions else {}
    if judge := next(filter(None, judges), None):
        options |= {"judge_model": judge["model"], "judge_votes": int(judge["votes"])}
    elif functions == [DEFAULT_REWARD]:
        options = {}
    if (threshold := settings.options["reward_threshold"]) is not None:
        # The command line puts the judge last.
        order = sorted(range(len(judges)), key=lambda place: bool(judges[place]))
        several = isinstance(threshold, list) and len(threshold) > 1
        options["reward_threshold"] = [threshold[place] for place in order] if several else threshold
    return options


def training_commands(settings: Settings, stats: dict[str, Any], dataset: str, public: bool = False) -> list[Command]:
    """`public` ones show only the last part of a path."""
    model = _shown(public)((settings.student or {}).get("name") or settings.model or "MODEL")

    def command(stage: str, model: str, config: str, **options: Any) -> Command:
        data = {"model_name_or_path": model, "dataset_name": dataset, "dataset_config": config}
        return ["trl-search", stage, *flags(data | options | {"output_dir": f"{stage}-model"})]

    rows, options, commands = stats["rows"], settings.options, []
    if rows.get("sft"):
        commands.append(command("sft", model, "sft"))
    if rows.get("dpo"):
        commands.append(command("dpo", "sft-model", "dpo"))
    if rows.get("selected"):
        rewards = reward_options(settings) | {"reward_threshold": None}  # GRPO learns from the scores themselves.
        rewards["reward_funcs"] = rewards.pop("reward_func", None)
        kept = {name: options[name] for name in ("max_completion_length", "chat_template_kwargs")}
        commands.append(command("grpo", model, "selected", **rewards, **kept))
    return commands


def evaluation_commands(settings: Settings, stats: dict[str, Any], public: bool = False) -> list[Command]:
    """For the model that the training commands end with, on the sets that the run excluded.

    There is one command, unless the sets name their columns differently.
    """
    if not (training := training_commands(settings, stats, "")):
        return []
    model, options = training[-1][-1], settings.options
    kept = {name: options[name] for name in ("max_completion_length", *_PROMPT_OPTIONS)} | reward_options(settings)
    if settings.student:
        del kept["chat_template_kwargs"]
    sets: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for source in (each for each in options["exclude"] or () if each != UNNAMED):
        sets[*flags(_columns(source, options))].append(_shown(public)(source))
    commands = []
    for number, (columns, sources) in enumerate(sets.items(), 1):
        data = flags({"model_name_or_path": model, "dataset_name": sources})
        folder = f"{model}-scores-{number}" if len(sets) > 1 else f"{model}-scores"
        commands.append(["trl-search", "eval", *data, *columns, *flags(kept | {"output_dir": folder})])
    return commands


def regrade_command(settings: Settings, folder: str) -> Command:
    return ["trl-search", "export", folder, "--regrade", *flags(reward_options(settings))]


def caveats(text: str) -> list[str]:
    """What has to be filled in before the commands or the recipe in `text` can be run."""
    notes = []
    if YOUR_MODULE in text:
        notes.append(f"`{YOUR_MODULE}` stands for a file in which you put that function, as the run used it.")
    if "--judge_model" in text or "judge_model:" in text:
        notes.append("The judge's engine, prompt and sampling are not recorded. Add those that were not the defaults.")
    return notes


def flags(options: dict[str, Any]) -> Command:
    words = []
    for name, value in options.items():
        if isinstance(value, list):
            words += [f"--{name}", *map(str, value)] if value else []
        elif value is not None:
            text = json.dumps(value) if isinstance(value, dict) else str(value)
            words += [f"--{name}={text}"] if text.startswith("-") else [f"--{name}", text]
    return words


def _columns(source: str, options: dict[str, Any]) -> dict[str, str]:
    """The run's column options that fit an excluded set. One on the Hub is not fetched to find out."""
    if any(options[name] for name in COLUMN_OPTIONS) and Path(source).expanduser().exists():
        with suppress(InputError):
            return column_options(source, options)
    return {}


def _shown(public: bool) -> Callable[[str], str]:
    return public_name if public else str
