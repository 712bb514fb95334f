"""A run goes on only as the same experiment, on problems that include those it has searched."""

import hashlib
import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any

from trl_search.errors import InputError
from trl_search.files import replacing
from trl_search.problems.problem import Problem
from trl_search.problems.reader import EXCLUDED
from trl_search.problems.store import ProblemStore
from trl_search.record.log import LogReader
from trl_search.record.record import Record
from trl_search.record.settings import Settings
from trl_search.rewards.identity import Identity
from trl_search.rewards.rewards import Rewards
from trl_search.search.catalog import NAMES

_REGRADE = "Judge its rollouts again with `trl-search export --regrade`"
Difference = tuple[str, Any, Any]


def require_same_experiment(
    record: Record, earlier: Settings, new: Settings, fixed: Sequence[str], limits: Sequence[str], graded: bool
) -> None:
    """`fixed` are the options that may not change, and `limits` the strategy's that may.

    The rewards may change as long as they have not `graded` anything.
    """
    if earlier.kind != new.kind:
        raise InputError(f"{record.run_folder} holds a `{earlier.kind}` run. Use another `output_dir`.")
    settings = [*_model(earlier, new), *_strategy(earlier, new, limits)]
    # An option that the earlier run did not record cannot be held against this one.
    settings += [(name, earlier.options[name], new.options[name]) for name in fixed if name in earlier.options]
    if earlier.template is None:  # These never reached a chat-only API.
        settings = [each for each in settings if each[0] not in ("chat_template_kwargs", "processor_kwargs")]
    for differences, cure in ((settings, "Restore it"), (_rewards(earlier, new) if graded else (), _REGRADE)):
        for name, old, now in differences:
            if old != now:
                values = f" ({old!r} then, {now!r} now)" if len(f"{old}{now}") < 250 else ""
                raise InputError(
                    f"The run in {record.run_folder} was made with a different setting of `{name}`{values}, and going "
                    f"on would mix two experiments. {cure}, or use another `output_dir`."
                )
    if new.options["max_completion_length"] < (limit := earlier.options["max_completion_length"]):
        raise InputError(
            f"The run in {record.run_folder} has a `max_completion_length` of {limit}, which can only be raised."
        )


def _model(earlier: Settings, new: Settings) -> Iterator[Difference]:
    for name, value in new.experiment.items():
        # A run may move to a server or away from one, but not from one served model to another.
        if name in earlier.experiment and (name != "served model" or value and earlier.experiment[name]):
            yield name, earlier.experiment[name], value
    yield "chat template", *((each.template or {}).get("source") for each in (earlier, new))  # type: ignore[misc]
    yield from _function("step splitter", earlier.splitter, new.splitter)


def _strategy(earlier: Settings, new: Settings, limits: Sequence[str]) -> Iterator[Difference]:
    if earlier.migrated and new.strategy["name"] not in NAMES.values():
        return  # Format 1 recorded a user's own strategy as a built-in one.
    yield "method" if new.kind == "filter" else "strategy", earlier.strategy["name"], new.strategy["name"]
    for name, value in new.strategy["options"].items():
        if name not in limits:
            yield name, earlier.strategy["options"].get(name, value), value


def _rewards(earlier: Settings, new: Settings) -> Iterator[Difference]:
    yield "reward function", *([reward["name"] for reward in each.rewards] for each in (earlier, new))  # type: ignore[misc]
    for old, now in zip(earlier.rewards, new.rewards, strict=False):
        yield from _function("reward function", old, now)
        yield "reward_threshold", old["threshold"], now["threshold"]


def _function(role: str, old: dict[str, Any], now: dict[str, Any]) -> Iterator[Difference]:
    before, after = (Identity(each["path"], each["fingerprint"]) for each in (old, now))
    if not before.matches(after):
        edited = f"{after} with other code, arguments or constants, or another `fingerprint`"
        yield role, str(before), edited if before.name == after.name else str(after)


def store_problems(
    record: Record, problems: Iterable[Problem], settings: Settings, earlier: Settings | None, rewards: Rewards | None
) -> int:
    """Replace the stored problems, and return how many can be searched.

    Problems may be added, reordered or skipped, but one that has rollouts must still be there. If `rewards` have
    graded those, all that they read of it must be the same too.
    """
    store, usable = record.problems(settings), 0
    store.path.parent.mkdir(exist_ok=True)

    def graded_on(problem: Problem) -> dict[str, str | None]:
        return _fingerprints(problem, rewards, store) if rewards else {}

    with replacing(store.path) as file, closing(sqlite3.connect("")) as index:
        index.execute("CREATE TABLE problems (id TEXT PRIMARY KEY, row INTEGER, graded_on TEXT) WITHOUT ROWID")
        for problem in problems:
            file.write(store.encode(problem))
            settings.has_images |= bool(problem.images)
            settings.has_tools |= problem.uses_tools
            usable += not problem.skipped
            if earlier and problem.id:
                entry = problem.id, problem.row, None if problem.skipped else json.dumps(graded_on(problem))
                index.execute("INSERT OR IGNORE INTO problems VALUES (?, ?, ?)", entry)
        if earlier:
            _require_searched_problems(record, earlier, index, graded_on)
    return usable


def _fingerprints(problem: Problem, rewards: Rewards, store: ProblemStore) -> dict[str, str | None]:
    columns = rewards.columns_read(problem)
    hashes = {name: hashlib.sha256(store.dumps(value)).hexdigest()[:16] for name, value in columns.items()}
    return {"": problem.bare_answer, **hashes}


def _require_searched_problems(
    record: Record, earlier: Settings, index: sqlite3.Connection, graded_on: Callable[[Problem], dict[str, str | None]]
) -> None:
    with closing(LogReader(record.log_folder(earlier))) as log:
        for old in record.problems(earlier):
            if old.skipped not in (None, EXCLUDED) or not log.has_rollouts(old.id):
                continue
            found = index.execute("SELECT row, graded_on FROM problems WHERE id = ?", [old.id]).fetchone()
            if found is None:
                raise InputError(
                    f"{record.run_folder} holds rollouts for row {old.row} ({old.text[:60]!r}), which has changed "
                    "or is no longer among the problems. Restore it, or use another `output_dir`."
                )
            if found[1] is None:
                continue
            row, now = found[0], json.loads(found[1])
            for name, value in graded_on(old).items():
                if now.get(name) != value:
                    change = (
                        f"The column `{name}` of row {row}, which the reward reads, has changed"
                        if name
                        else f"The reference of row {row} was {value!r} and is now {now[name]!r}"
                    )
                    raise InputError(f"{change}. {_REGRADE} and this `--dataset_name` first.")
