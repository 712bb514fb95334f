"""The migration of a record from format 1."""

import json
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from trl_search.engines.templates import ChatTemplate
from trl_search.files import public_name, replacing
from trl_search.problems.overlap.sides import side_by_hash, write_sides
from trl_search.problems.problem import Problem
from trl_search.problems.store import READERS, ProblemStore
from trl_search.record.log import LogReader, LogWriter
from trl_search.record.settings import Settings, describe_strategy
from trl_search.search.catalog import built_in_strategy

_NUMBERS = ("temperature", "top_p", "reward_threshold", "exploration", "low_score", "high_score", "test_size")


def settings(stored: dict[str, Any]) -> Settings:
    options, experiment = stored["options"], dict(stored["experiment"])
    reward, splitter = (_function(experiment.pop(name)) for name in ("reward function", "step splitter"))
    # Format 1 stored null for a NumPy number.
    known = {name: value for name, value in options.items() if value is not None or name not in _NUMBERS}
    if known.get("strategy") == "adaptive":  # That was rejection sampling which cut long rollouts short.
        known |= {"strategy": "rejection", "was_adaptive": True}
    threshold = known.get("reward_threshold", 1.0)
    return Settings(
        kind=stored["kind"],
        options=known | {"generation_kwargs": None, "reward_threshold": None if threshold == 1 else threshold},
        strategy=describe_strategy(built_in_strategy(stored["kind"], known)),
        rewards=[{"name": reward["path"].partition(":")[2], **reward, "threshold": threshold}],
        splitter=splitter,
        template=_template(experiment.pop("chat template"), stored),
        experiment=experiment | {"served model": None, "vllm_kwargs": {}},
        public_model=public_name(stored["public_model"]),
        migrated=True,
        **{name: stored[name] for name in ("model", "exported", "dataset", "features", "has_images", "grading")},
    )


def migrate(old: ProblemStore, new: ProblemStore, settings: Settings) -> None:
    """Copy the problems and the log from the folder of `old` to that of `new`, and mark the finished problems."""
    with old.path.open("rb") as lines, replacing(new.path) as file:
        for line in lines:
            file.write(new.encode(Problem(**json.loads(line, object_hook=partial(_value, old.blobs)))))
    for path in old.path.parent.glob("rollouts-*.jsonl"):
        with path.open("rb") as lines, replacing(new.path.with_name(path.name)) as file:
            file.writelines(_line(line, settings.rewards[0]["name"]) for line in lines if line.endswith(b"\n"))

    if test_size := settings.export_options.get("test_size"):  # The sides that its exports gave, by hash alone.
        sides = {each.id: side_by_hash(each.id, test_size) for each in new if not each.skipped}
        write_sides(new.blobs.parent, test_size, sides)

    strategy = built_in_strategy(settings.kind, settings.options)
    with closing(LogReader(new.path.parent)) as log, closing(LogWriter(new.path.parent, rank=0)) as marks:
        for problem in new:
            if not problem.skipped and not strategy.ask(log.history(problem.id).grow_tree(problem)):
                marks.mark_finished(problem.id, settings.plan)


def _function(dotted: str) -> dict[str, Any]:
    """Ours are known by their names alone, wherever they are now."""
    module, _, name = dotted.rpartition(".")
    if module.partition(".")[0] == "trl_search":
        module, name = "trl_search", dotted.partition(".judge.")[2] or name
    return {"path": f"{module}:{name}", "fingerprint": None}


def _template(source: str | None, stored: dict[str, Any]) -> dict[str, Any] | None:
    """Without the tokenizer, all that the template writes after a reply stands for its end token."""
    if source is None and stored["row_format"] != "plain":
        return None
    template = ChatTemplate(source, stored["special_tokens"], takes_parts=stored["has_images"])
    if source and not template.after_reply():
        template = replace(template, takes_parts=True)
    end_token = template.after_reply().strip() or stored["special_tokens"].get("eos_token", "")
    return replace(template, end_token=end_token).stored()


def _value(blobs: Path, value: dict[str, Any]) -> Any:
    """Format 1 wrote `{"$date": text}` and the like. What does not read so was the user's own."""
    match list(value.items()):
        case [("$blob", str(name))] if name.isalnum() and (blobs / name).exists():
            return (blobs / name).read_bytes()
        case [("$datetime" | "$date" | "$time" | "$Decimal" as tag, str(text))]:
            with suppress(ValueError, ArithmeticError):
                return READERS[tag[1:]](text)
    return value


def _line(line: bytes, reward_name: str) -> bytes:
    try:
        entry = json.loads(line)
    except ValueError:
        return line  # The log's reader says where it is damaged.
    if "reward" in entry:
        reward = entry.pop("reward")
        entry["scores"] = {} if entry["verdict"] == "truncated" else {reward_name: reward}
    return json.dumps(entry, separators=(",", ":")).encode() + b"\n"
