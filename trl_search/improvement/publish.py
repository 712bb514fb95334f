"""The page, the model's card and the figures, and the upload of the data and the model."""

import json
import logging
from itertools import islice
from pathlib import Path
from typing import Any

from trl_search.exports.card import render
from trl_search.exports.charts import estimates_chart, line_chart
from trl_search.exports.comparison import compare
from trl_search.exports.hub import open_repository, upload_model
from trl_search.exports.report import render_page
from trl_search.files import is_hub_id, write_text
from trl_search.improvement.config import ImproveConfig
from trl_search.improvement.result import START, Improvement

logger = logging.getLogger(__name__)

SHOWN_CHANGES = 200


def write_evidence(result: Improvement) -> None:
    write_text(result.path / "result.json", json.dumps(result.as_dict(), indent=2) + "\n")
    write_text(result.path / "report.html", _page(result))
    metadata: dict[str, Any] = {"library_name": "transformers", "tags": ["trl", "trl-search"]}
    metadata |= {"base_model": result.start} if is_hub_id(result.start) else {}
    metadata |= {"datasets": [result.dataset]} if is_hub_id(result.dataset or "") else {}
    write_text(result.model_dir / "README.md", render("improved.md", metadata=metadata, result=result))


def _page(result: Improvement) -> str:
    """If the start was kept, it shows how the best of the others fell short in validation."""
    start, *trained = result.candidates
    comparison = result.comparison
    if comparison is None and trained:
        comparison = compare(start.validation, max(trained, key=lambda each: each.accuracy).validation)
    charts = [estimates_chart({each.name: each.score for each in result.candidates}, "stage", "validation accuracy")]
    for each in trained:
        metric = "reward" if each.name.startswith("grpo") else "loss"
        if points := each.history(metric):
            charts.append(line_chart(points, f"steps of {each.name}", metric))
    changes = list(islice(comparison.changes(), SHOWN_CHANGES)) if comparison else []
    return render_page("improvement.html", 4000, result=result, comparison=comparison, charts=charts, changes=changes)


class Repositories:
    """One for the model, and one for each search: `NAME-build-1`, say. Making this checks that they may be written."""

    def __init__(self, config: ImproveConfig):
        self._public = config.hub_public
        name = config.hub_model_id or Path(config.output_dir).expanduser().resolve().name
        self._model = open_repository(name, self._public, repo_type="model")
        for stage in {"filter", "build"} & set(config.stage_names):
            for number in range(1, config.num_rounds + 1):
                open_repository(f"{self._model}-{stage}-{number}", self._public)

    def push(self, result: Improvement) -> None:
        for run in result.searches:
            logger.warning("Pushed to %s", run.push_to_hub(f"{self._model}-{run.path.name}", public=self._public))
        if result.kept.name == START:
            logger.warning("The model is not pushed, since it is the start.")
        else:
            repo_id = open_repository(self._model, self._public, repo_type="model")
            logger.warning("Pushed to %s", upload_model(repo_id, result.model_dir))
