from pathlib import Path
from typing import Any

from trl_search.exports.card import is_hub_id, render

_USUAL_OPTIONS = (
    *("learning_rate", "lr_scheduler_type", "warmup_steps", "num_train_epochs", "max_steps"),
    *("per_device_train_batch_size", "gradient_accumulation_steps", "seed"),
)


class CardMixin:
    """Adds the settings and the last results to the model card that TRL writes."""

    args: Any
    state: Any
    _card_options: tuple[str, ...]

    def create_model_card(self, model_name: Any = None, dataset_name: Any = None, tags: Any = None) -> None:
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
