"""Run one of our commands in a process of its own, so that all its memory is free again when it ends."""

import os
import shlex
import socket
import subprocess
import sys
from pathlib import Path
from typing import Any

import yaml

from trl_search.errors import InputError
from trl_search.improvement.config import TRAINING
from trl_search.parent import PARENT

_IN_ONE_PROCESS = ("vllm_server_base_url", "chat_api_base_url", "vllm_tensor_parallel_size")
"""With one of these, a search has no use for a process on each GPU."""


class Launcher:
    def __init__(self, accelerate_config: str | None, num_processes: int | None):
        self._config = accelerate_config and os.fspath(accelerate_config)
        settings = _read_config(self._config) if self._config else {}
        self.processes: int = num_processes or settings.get("num_processes", 1)

    def run(self, words: list[str], options: dict[str, Any], log: Path) -> bool:
        """Gives whether it succeeded. Progress and errors are shown, and what it prints goes to `log`."""
        command = [sys.executable, "-m", "trl_search", *words]
        if flags := self._accelerate_flags(words[0], options):
            command[1:1] = ["-m", "accelerate.commands.launch", *flags, "--main_process_port", str(_free_port())]
        with log.open("ab") as output:
            return subprocess.run(command, stdout=output, env=_environment()).returncode == 0

    def by_hand(self, words: list[str], options: dict[str, Any]) -> str:
        flags = self._accelerate_flags(words[0], options)
        return shlex.join(
            ["accelerate", "launch", *flags, "-m", "trl_search", *words] if flags else ["trl-search", *words]
        )

    def check(self, sections: dict[str, dict[str, Any]]) -> None:
        """Have each command parse its options. A trainer's config sets up the device, so that is not done here."""
        command = [sys.executable, "-m", "trl_search.cli.check"]
        text = yaml.safe_dump(sections)
        result = subprocess.run(command, input=text, capture_output=True, text=True, env=_environment())
        if result.returncode:
            raise InputError(result.stderr.strip().rpartition("\n")[2])

    def _accelerate_flags(self, command: str, options: dict[str, Any]) -> list[str]:
        is_spread = command in ("filter", "build", "eval") and all(
            options.get(key) in (None, 1) for key in _IN_ONE_PROCESS
        )
        if not self._config or not (is_spread or command in TRAINING):
            return []
        return ["--config_file", self._config, "--num_processes", str(self.processes)]


def _read_config(path: str) -> dict[str, Any]:
    try:
        settings = yaml.safe_load(Path(path).read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read the `accelerate_config`: {error}") from error
    if not isinstance(settings, dict) or "distributed_type" not in settings:
        raise InputError(f"{path} is not a config of accelerate: it has no `distributed_type`.")
    if settings.get("num_machines", 1) > 1:
        raise InputError("`improve` launches its stages on one machine. On several, run the separate commands.")
    return settings


def _environment() -> dict[str, str]:
    """A stage imports the rewards from where this process found them."""
    own = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), PARENT: str(os.getpid())}
    return {"HF_DATASETS_DISABLE_PROGRESS_BARS": "1", "PYTHONUNBUFFERED": "1", **os.environ, **own}


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
