"""`report_to` for searches.

The trackers of accelerate and transformers are of no use here. They set up a process group and start CUDA, and vLLM
survives neither.
"""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trl_search.errors import InputError
from trl_search.options import option

if TYPE_CHECKING:
    from trl_search.record.settings import Settings

logger = logging.getLogger(__name__)

TRACKERS = ("trackio", "wandb", "tensorboard")


@dataclass(kw_only=True)
class TrackingOptions:
    report_to: list[str] | None = option(None, f"Where to send the search's curves: {', '.join(TRACKERS)} or none.")
    project: str = option("huggingface", "The tracker's project. The default is the trainers' too.")
    run_name: str | None = option(None, "The run's name in the tracker. By default `output_dir`.")

    def __post_init__(self) -> None:
        given = [self.report_to] if isinstance(self.report_to, str) else self.report_to or ()
        self.report_to = [name for name in dict.fromkeys(given) if name != "none"]
        if unknown := [name for name in self.report_to if name not in TRACKERS]:
            raise InputError(f"A search can `report_to` {', '.join(TRACKERS)} or none, and not {unknown[0]!r}.")

    def require_trackers(self) -> None:
        if missing := [name for name in self.report_to or () if not find_spec(name)]:
            raise InputError(f"`report_to` needs {missing[0]}. Install it with `pip install {missing[0]}`.")


class Trackers:
    """A step is a generated token, counted on from `first_step` when a run is resumed. At first there are none."""

    def __init__(self) -> None:
        self._runs: list[Any] = []
        self._first_step = self._tokens = 0

    def start(self, options: TrackingOptions, folder: Path, settings: Settings, first_step: int) -> None:
        self._first_step = first_step
        config = {"kind": settings.kind, "model": settings.public_model, **settings.options}
        run = {"project": options.project, "name": options.run_name or str(folder), "config": config}
        for name in options.report_to or ():
            try:
                if name == "tensorboard":
                    self._runs.append(_TensorBoardRun(folder / "runs"))
                else:
                    self._runs.append(import_module(name).init(**run, resume="allow" if first_step else "never"))
            except Exception as error:  # Each tracker has errors of its own, such as for a missing login.
                raise InputError(f"Cannot report to {name}: {error}") from error

    def log(self, metrics: Mapping[str, float], tokens: int = 0) -> None:
        """`tokens` are those generated since the start. A tracker that fails does not stop the search."""
        self._tokens = max(self._tokens, tokens)
        for run in self._runs:
            try:
                run.log(dict(metrics), step=self._first_step + self._tokens)
            except Exception as error:
                logger.warning("A tracker did not take the search's figures: %r", error)

    def log_results(self, stats: dict[str, Any], test_set: str) -> None:
        """The scores and the numbers of rows, from a run's `stats.json`."""
        scores = {name: score["mean"] for name, score in stats.get("scores", {}).items()}
        rows = {f"{name}_rows": count for name, count in stats["rows"].items()}
        prefix = f"results/{test_set}".rstrip("/")
        self.log({f"{prefix}/{name}": value for name, value in (scores | rows).items()})

    def close(self) -> None:
        while self._runs:
            self._runs.pop().finish()


class _TensorBoardRun:
    """With the two methods that a run of trackio or wandb has."""

    def __init__(self, folder: Path):
        from torch.utils.tensorboard import SummaryWriter

        self._writer = SummaryWriter(folder)

    def log(self, metrics: Mapping[str, float], step: int) -> None:
        for name, value in metrics.items():
            self._writer.add_scalar(name, value, step)
        self._writer.flush()

    def finish(self) -> None:
        self._writer.close()
