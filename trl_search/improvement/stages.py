"""The stages that a folder has been through, so that the same command goes on after the last finished one."""

import json
import logging
import shutil
import time
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import yaml

from trl_search.engines.config import EngineOptions
from trl_search.errors import InputError, RunError
from trl_search.files import PARTIAL, lock_folder, write_text
from trl_search.improvement.launch import Launcher

logger = logging.getLogger(__name__)

FILE, LOCK, FORMAT = "stages.json", ".lock", 1
_MAY_CHANGE = {each.name for each in fields(EngineOptions)} | {"reward_workers", "reward_timeout", "judge_engine"}
_MAY_CHANGE |= {"report_to", "project", "run_name", "trust_remote_code"}
"""Options that say how a stage runs, and not what it makes."""


@dataclass
class Stage:
    name: str
    """Also its folder."""
    command: str
    chosen: dict[str, Any]
    """Its inputs, and the options that the user gave."""
    defaults: dict[str, Any] = field(default_factory=dict)
    """What was worked out from the data and the device."""


@dataclass
class _Entry:
    name: str
    command: str
    chosen: dict[str, Any]
    seconds: float = 0.0
    finished: bool = False


def claimed(folder: Path) -> AbstractContextManager[object]:
    """The folder must be new, empty or one of ours, and no other job may be in it."""
    if folder.exists() and not (folder / FILE).exists():
        names = [path.name for path in folder.iterdir()] if folder.is_dir() else [folder.name]
        if others := [name for name in names if name != LOCK and not name.endswith(PARTIAL)]:
            raise InputError(f"{folder} holds other things, such as {others[0]}. Give `improve` a folder of its own.")
    return lock_folder(folder, folder / LOCK)


class Stages:
    """Runs stages in `folder`, and passes over those that it has finished with the same options."""

    def __init__(self, folder: Path, launcher: Launcher):
        self.folder, self._launcher, self._place = folder, launcher, 0
        stored = json.loads((folder / FILE).read_bytes()) if (folder / FILE).exists() else {}
        if stored.get("format", FORMAT) > FORMAT:
            raise InputError(f"{folder} was written by a newer trl-search. Upgrade to go on with it.")
        self._problems: str | None = stored.get("problems")
        self._entries = [_Entry(**entry) for entry in stored.get("stages", ())]
        self._forget_deleted()
        self._save()

    @property
    def seconds(self) -> float:
        return sum(entry.seconds for entry in self._entries)

    def problems_folder(self, fingerprint: str) -> Path:
        """Where the problems with this fingerprint belong. Once a stage has begun, they cannot change."""
        folder = self.folder / "problems"
        if not self._entries:
            shutil.rmtree(folder, ignore_errors=True)
        elif fingerprint != self._problems:
            raise InputError(
                f"The stages in {self.folder} were run on other problems, prompts or references, or on another split "
                "of them. Use another `output_dir`."
            )
        self._problems = fingerprint
        return folder

    def run(self, stage: Stage) -> Path:
        """Gives its folder."""
        chosen = {name: value for name, value in stage.chosen.items() if name not in _MAY_CHANGE}
        # Without the folder's own path, so that it may be moved.
        text = json.dumps(chosen).replace(json.dumps(f"{self.folder}/")[:-1], '"./')
        entry, self._place = self._enter(_Entry(stage.name, stage.command, json.loads(text))), self._place + 1
        if not entry.finished:
            self._launch(stage, entry)
        return self.folder / stage.name

    def _enter(self, entry: _Entry) -> _Entry:
        earlier = self._entries[self._place] if self._place < len(self._entries) else None
        if earlier and (earlier.name, earlier.command, earlier.chosen) == (entry.name, entry.command, entry.chosen):
            return earlier
        if earlier and (earlier.finished or self._checkpoints(earlier.name)):
            raise InputError(
                f"{_difference(earlier, entry)}. Go back to the earlier options, use another `output_dir`, or delete "
                f"these folders in {self.folder} to redo them: {self._names(self._entries[self._place :])}."
            )
        self._entries[self._place :] = [entry]
        return entry

    def _launch(self, stage: Stage, entry: _Entry) -> None:
        folder, options = self.folder / stage.name, stage.defaults | stage.chosen
        stem = stage.name.replace("/", "-") + "-export" * (stage.command == "export")
        recipe, log = self.folder / "recipes" / f"{stem}.yaml", self.folder / "logs" / f"{stem}.log"
        words = [stage.command, "--config", str(recipe)]
        if stage.command == "export":
            words.append(str(folder))
        else:
            options["output_dir"] = str(folder)
        by_hand = self._launcher.by_hand(words, options)
        for each in (folder, recipe.parent, log.parent):
            each.mkdir(parents=True, exist_ok=True)
        comment = "".join(f"# {line}\n" for line in by_hand.splitlines())
        write_text(recipe, comment + yaml.safe_dump(options, sort_keys=False, allow_unicode=True))
        self._save()

        logger.info("\n== %s: %s", stage.name, by_hand)
        started = time.monotonic()
        try:
            entry.finished = self._launcher.run(words, options, log)
        finally:
            entry.seconds += time.monotonic() - started
            self._save()
        if not entry.finished:
            raise RunError(
                f"The stage {stage.name} failed; its error is above, and its output in {log}. The stages before it "
                "are kept: mend the cause, and run the same command again."
            )
        for checkpoint in self._checkpoints(stage.name):
            shutil.rmtree(checkpoint)

    def _checkpoints(self, name: str) -> list[Path]:
        return list((self.folder / name).glob("checkpoint-*"))

    def _forget_deleted(self) -> None:
        exist = [(self.folder / entry.name).exists() for entry in self._entries]
        if not all(exist):
            first = exist.index(False)
            if stale := self._names(self._entries[first:]):
                raise InputError(
                    f"{self.folder / self._entries[first].name} is gone. To redo that stage, also delete the folders "
                    f"of those that came after it: {stale}."
                )
            del self._entries[first:]

    def _names(self, entries: list[_Entry]) -> str:
        return ", ".join(dict.fromkeys(entry.name for entry in entries if (self.folder / entry.name).exists()))

    def _save(self) -> None:
        stored = {"format": FORMAT, "problems": self._problems, "stages": list(map(asdict, self._entries))}
        write_text(self.folder / FILE, json.dumps(stored, indent=2) + "\n")


def _difference(earlier: _Entry, entry: _Entry) -> str:
    if (earlier.name, earlier.command) != (entry.name, entry.command):
        return f"These options lead to the stage {entry.name}, where the earlier ones led to {earlier.name}"
    name = next(
        key for key in earlier.chosen | entry.chosen if earlier.chosen.get(key, ...) != entry.chosen.get(key, ...)
    )
    old, new = earlier.chosen.get(name), entry.chosen.get(name)
    return f"The stage {entry.name} was run with `{name}` {old!r}, and not {new!r}"
