import json
import logging
import os
from itertools import islice
from pathlib import Path
from typing import Any

from datasets import Dataset, Features

from trl_search.builder.config import CONFIGS
from trl_search.engines.config import EngineConfig
from trl_search.engines.model import ModelSource
from trl_search.engines.templates import ChatTemplate
from trl_search.errors import InputError
from trl_search.exports.card import CHART, dataset_card
from trl_search.exports.export import config_features, export
from trl_search.exports.hub import open_repository, upload
from trl_search.exports.parquet import read_files
from trl_search.exports.report import write_problem_report
from trl_search.exports.summary import summarize
from trl_search.options import pick
from trl_search.problems.reader import EXCLUDED, ProblemReader
from trl_search.problems.sources.rows import open_test_set
from trl_search.record.record import Record
from trl_search.record.regrade import regrade as regrade_log
from trl_search.record.settings import UNNAMED, Settings, storable
from trl_search.record.test_sets import read_test_sets
from trl_search.rewards.rewards import RewardFuncs, Rewards

logger = logging.getLogger(__name__)


class SearchRun:
    """A run's folder, opened. Nothing here needs the model.

    Each config's `train` split is an attribute: `sft`, `dpo`, `stepwise` and `rollouts` after `build`, and `selected`,
    `scored` and `rollouts` after `filter`. Printing a run gives its summary.
    """

    def __init__(self, output_dir: str | os.PathLike[str]):
        self.record = Record(output_dir)
        self.path = self.record.run_folder
        if names := read_test_sets(self.path):
            raise InputError(f"{self.path} holds a run for each test set. Name one, such as {self.path / names[0]}.")
        self.record.read_settings()

    sft = property(lambda self: self.load("sft"), doc="Distinct correct solutions.")
    dpo = property(lambda self: self.load("dpo"), doc="Pairs of a right and a wrong solution.")
    stepwise = property(lambda self: self.load("stepwise"), doc="Steps with labels and values.")
    rollouts = property(lambda self: self.load("rollouts"), doc="Every attempt.")
    selected = property(lambda self: self.load("selected"), doc="The hard problems, ready for GRPO.")
    scored = property(lambda self: self.load("scored"), doc="Every row of the input, with its difficulty.")

    @property
    def stats(self) -> dict[str, Any]:
        return self._read_export("stats.json")

    @property
    def files(self) -> dict[str, dict[str, list[str]]]:
        """The Parquet files of each config and split that has rows."""
        return self._read_export("record/files.json")

    def skipped(self, limit: int | None = None) -> list[dict[str, Any]]:
        """The `row` of the input, from 1, and the `reason` for each problem that was skipped."""
        with (self.path / "skipped.jsonl").open(encoding="utf-8") as lines:
            return [json.loads(line) for line in islice(lines, limit)]

    def require_searched(self) -> None:
        """Raise `InputError` if every problem was skipped."""
        if not self.stats["rollouts"] and not self.stats["unfinished"]:
            first = self.skipped(limit=1)[0]
            raise InputError(f"No problem could be searched. Row {first['row']}: {first['reason']}.")

    def load(self, config: str, split: str = "train") -> Dataset:
        """A config with no rows is an empty dataset with the usual columns."""
        if files := self.files.get(config, {}).get(split):
            return read_files(self.path / file for file in files)
        features = config_features(self.record, self.record.read_settings(), self.stats)
        if config not in features:
            raise InputError(f"{self.path} has no {config!r}. Its configs are: {', '.join(features)}.")
        return Dataset.from_dict({column: [] for column in features[config]}, Features(features[config]))

    def export(self, *, student: Any = None, **options: Any) -> SearchRun:
        """Write the datasets, the card and the report again, with other caps or thresholds if given.

        `student` is another model, or its tokenizer, that the `sft` and `dpo` rows are written for from now on. An
        empty string goes back to the model that searched.
        """
        with self.record.locked():
            settings = self.record.read_settings()
            allowed = CONFIGS[settings.kind].exported
            if refused := set(options) - set(allowed):
                raise InputError(
                    f"`{refused.pop()}` cannot be changed in an export. These can: {', '.join(allowed) or 'none'}."
                )
            checked = pick(CONFIGS[settings.kind], settings.export_options | options | {"max_iterations": None})
            settings.exported |= {name: getattr(checked, name) for name in options}
            if student is not None:
                settings.student = _describe_student(student, settings) if student else None
            export(self.record, settings)
            self.record.write_settings(settings)
        return self

    def report(self, problem: int | str | None = None) -> Path:
        """Write `report.html` again or, for a row of the input or a `problem_id`, a page with that whole tree."""
        if problem is None:
            return self.export().path / "report.html"
        return write_problem_report(self.record, problem)

    def regrade(
        self,
        reward_func: RewardFuncs = None,
        *,
        problems: Any = None,
        answer_column: str | None = None,
        reward_threshold: float | list[float] | None = None,
        reward_timeout: float | None = None,
    ) -> SearchRun:
        """Judge the stored rollouts again, with other rewards or with corrected `problems`, and export.

        `reward_func` is needed unless the run used the default one. If it fails, the old grading stays.
        """
        with self.record.locked():
            settings = self.record.read_settings()
            if reward_func is None and (used := [each["name"] for each in settings.rewards]) != ["answer_reward"]:
                raise InputError(
                    f"This run was graded by {', '.join(used)}. Say which `reward_func` is to grade it now."
                )
            if answer_column and problems is None:
                raise InputError("Another `answer_column` needs the problems too: give `dataset_name`.")
            given = {
                "answer_column": answer_column,
                "reward_threshold": reward_threshold,
                "reward_timeout": reward_timeout,
            }
            settings.options |= {name: storable(value) for name, value in given.items() if value is not None}
            config = pick(CONFIGS[settings.kind], settings.options)
            rewards = Rewards(reward_func, config)
            if problems is None:
                problems = self.record.problems(settings)
            else:
                if UNNAMED in (config.exclude or ()):  # It is not at hand, but what it excluded is.
                    excluded = [each for each in self.record.problems(settings) if each.skipped == EXCLUDED]
                    rows: Any = [{"prompt": each.messages, "images": each.images} for each in excluded]
                    config.exclude = [each for each in config.exclude or () if each != UNNAMED] + [rows] * bool(rows)
                problems = open_test_set(problems) if settings.kind == "eval" else problems
                problems = ProblemReader(problems, config, rewards.reference_check)
                settings.features = problems.rows.features and problems.rows.features.to_dict()
            export(self.record, regrade_log(self.record, settings, rewards, problems))
        return self

    def push_to_hub(self, repo_id: str | None = None, *, public: bool = False, token: str | None = None) -> str:
        """Upload the card, its chart and the Parquet files, and nothing else. Returns the repository's address.

        A new repository is private, and a public one is refused, unless `public` is set. `repo_id` is by default the
        one that the run was configured with, or else the folder's name.
        """
        with self.record.locked():
            settings, files, stats = self.record.read_settings(), self.files, self.stats
            repo_id = repo_id or settings.options["hub_dataset_id"] or self.path.resolve().name
            repo_id = open_repository(repo_id, public, token)
            columns = config_features(self.record, settings, stats)
            for name in files:
                logger.warning("Uploading `%s`: %d rows of %s.", name, stats["rows"][name], ", ".join(columns[name]))
            paths = [path for splits in files.values() for split in splits.values() for path in split]
            return upload(
                repo_id, self.path, [*paths, CHART], dataset_card(settings, stats, files, columns, repo_id), token
            )

    def __str__(self) -> str:
        return summarize(self.path, self.record.read_settings(), self.stats, self.skipped(limit=3))

    def __repr__(self) -> str:
        return f"SearchRun({str(self.path)!r})"

    def _read_export(self, name: str) -> Any:
        if not (self.path / name).exists():
            raise InputError(f"The run in {self.path} has not ended. Run it again, or export what it has so far.")
        return json.loads((self.path / name).read_text(encoding="utf-8"))


def _describe_student(student: Any, settings: Settings) -> dict[str, Any]:
    if settings.kind != "build":
        raise InputError("Only the rows of a `build` can be written for a `student`.")
    if isinstance(student, str | os.PathLike):
        name, processor = os.fspath(student), ModelSource(student, EngineConfig()).processor
    else:
        name, processor = getattr(student, "tokenizer", student).name_or_path, student
    template = ChatTemplate.of(processor)
    if settings.has_images and not template.takes_parts:
        raise InputError(f"The problems have images, and the student {name} is not a vision-language model.")
    return {"name": name, "template": template.stored()}
