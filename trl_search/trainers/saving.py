"""What our trainers save with a model, beyond what TRL's do."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from datasets import Dataset
from transformers.trainer_utils import get_last_checkpoint

from trl_search.errors import BadProblem
from trl_search.exports.card import render
from trl_search.files import is_hub_id
from trl_search.messages import from_plain_text
from trl_search.problems.config import INSTRUCTION
from trl_search.problems.images import read_images
from trl_search.problems.overlap.trained_on import FILE, read_trained_on, write_trained_on
from trl_search.problems.overlap.wording import Wording
from trl_search.problems.problem import Problem
from trl_search.problems.sources.rows import open_rows

_USUAL_OPTIONS = (
    *("learning_rate", "lr_scheduler_type", "warmup_steps", "num_train_epochs", "max_steps"),
    *("per_device_train_batch_size", "gradient_accumulation_steps", "seed"),
)


def checkpoint_to_resume(resume_from_checkpoint: Any, args: Any) -> Path | None:
    """The one that `Trainer.train` will load."""
    checkpoint = get_last_checkpoint(args.output_dir) if resume_from_checkpoint is True else resume_from_checkpoint
    return Path(checkpoint) if checkpoint else None


def wordings(rows: Dataset) -> Iterator[Wording]:
    """Those of the problems in a dataset with a `prompt` column."""
    last, columns = None, [name for name in ("prompt", "images", "image") if name in rows.column_names]
    for row in open_rows(rows.select_columns(columns)).items:
        if isinstance(row, dict) and row != last:  # A problem's rows are mostly side by side.
            prompt, last = row["prompt"], row
            if isinstance(prompt, str):
                prompt = from_plain_text(prompt) or [{"role": "user", "content": prompt}]
            with suppress(BadProblem):  # Such as an image that is given by its address.
                images = read_images(row.get("images") or row.get("image"), Path())
                yield Wording.of(Problem(0, messages=prompt, images=images), INSTRUCTION)


class SavingMixin:
    args: Any
    state: Any
    model: Any
    _card_options: tuple[str, ...]

    def _stop_at(self, ids: Iterable[int]) -> None:
        """The tokens that the model is taught to end with must also end its generation."""
        config = self.model.generation_config
        listed = [config.eos_token_id] if isinstance(config.eos_token_id, int) else list(config.eos_token_id or ())
        if missing := [token for token in ids if token not in listed]:
            config.eos_token_id = listed + missing

    def _remember(self, problems: Iterable[Wording]) -> None:
        """Note the problems that it trains on, after those that the model had been trained on."""
        if self.args.should_save:
            start = getattr(self.model, "adapter_name_or_path", self.model.name_or_path)
            write_trained_on(Path(self.args.output_dir), chain(read_trained_on(start), problems))

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        super().save_model(output_dir, _internal_call)  # type: ignore[misc]
        if self.args.should_save:
            own, target = Path(self.args.output_dir).resolve(), Path(output_dir or self.args.output_dir).resolve()
            if (target / "adapter_config.json").exists():  # PEFT saves none.
                self.model.generation_config.to_json_file(target / "generation_config.json")
                # TRL's frozen copy of the first adapter. With it there, `Trainer` would resume that one alone.
                shutil.rmtree(target / "ref", ignore_errors=True)
            if target != own and not _internal_call and (own / FILE).exists():
                shutil.copy(own / FILE, target)

    def create_model_card(self, model_name: Any = None, dataset_name: Any = None, tags: Any = None) -> None:
        """Adds the settings and the last results to the card that TRL writes."""
        # TRL would link to a local path as if it were on the Hub.
        on_hub = dataset_name and is_hub_id(dataset_name) and not Path(dataset_name).exists()
        super().create_model_card(model_name, dataset_name if on_hub else None, tags)  # type: ignore[misc]
        if self.args.process_index == 0:
            stored = self.args.to_dict()
            options = {name: stored[name] for name in (*self._card_options, *_USUAL_OPTIONS) if name in stored}
            results = {name: value for entry in self.state.log_history for name, value in entry.items()}
            results = {name: value for name, value in results.items() if isinstance(value, int | float)}
            with Path(self.args.output_dir, "README.md").open("a", encoding="utf-8") as card:
                card.write(render("model.md", options=options, results=results, processes=self.args.world_size))
