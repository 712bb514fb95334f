"""Derive the datasets, the statistics, the card and the report from a run's record, in one pass."""

import json
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from datasets import Features

from trl_search.builder.config import DifficultyConfig, EvalConfig, RunConfig, SearchConfig
from trl_search.exports.card import CHART, dataset_card
from trl_search.exports.charts import difficulty_chart
from trl_search.exports.evaluation import Evaluation
from trl_search.exports.parquet import SplitWriter, remove_stale
from trl_search.exports.report import Report
from trl_search.exports.selection import Selection
from trl_search.exports.stats import Stats
from trl_search.exports.tables import Tables
from trl_search.exports.training_data import TrainingData
from trl_search.files import replacing, write_text
from trl_search.record.record import Record, Settings

KINDS: dict[str, tuple[type[RunConfig], type[Tables]]] = {
    "build": (SearchConfig, TrainingData),
    "filter": (DifficultyConfig, Selection),
    "eval": (EvalConfig, Evaluation),
}


def search_config(settings: Settings) -> RunConfig:
    return KINDS[settings.kind][0](**settings.options)


def make_tables(record: Record, settings: Settings) -> Tables:
    return KINDS[settings.kind][1](record, settings, replace(search_config(settings), **settings.exported))


def export(record: Record, settings: Settings) -> None:
    folder, stats, report = record.run_folder, Stats(), Report(settings)
    tables, strategy = make_tables(record, settings), search_config(settings).make_strategy()
    writers = {
        (name, split): SplitWriter(folder, name, split, Features(features).arrow_schema)
        for name, features in tables.features.items()
        for split in ("train", "test")
    }
    # By the problem's hash, so that all its rows are on one side, in every export and every run.
    test_below = getattr(tables.config, "test_size", 0) * 16**16

    with replacing(folder / "skipped.jsonl") as skipped:
        for problem, tree, history in record.trees(settings):
            finished = not problem.skipped and not strategy.ask(tree)
            problem.skipped = problem.skipped or tables.skip_reason(tree, None if finished else history.failure)
            stats.add_work(tree, history.seconds, tables.config.max_completion_length)
            if problem.skipped:
                stats.add_skipped(problem.skipped)
                skipped.write(json.dumps({"row": problem.row, "reason": problem.skipped}).encode() + b"\n")
            else:
                stats.add_problem(tree, finished)
                report.add(problem, tree)
            split = "test" if int(problem.id or "f" * 17, 16) < test_below else "train"
            for name, row in tables.rows(problem, tree):
                writers[name, split].add(row)

    for writer in writers.values():
        writer.close()
    files = _by_config((key, writer.files) for key, writer in writers.items() if writer.rows)
    rows = {name: writers[name, "train"].rows + writers[name, "test"].rows for name in tables.features}
    summary = stats.as_dict() | tables.stats() | {"rows": rows}
    write_text(folder / "stats.json", json.dumps(summary, indent=2) + "\n")
    write_text(folder / "report.html", report.html(summary))
    write_text(folder / CHART, difficulty_chart(summary))
    write_text(folder / "README.md", dataset_card(settings, summary, files, tables.features))
    write_text(record.folder / "files.json", json.dumps(files, indent=2) + "\n")
    remove_stale(folder, {file for writer in writers.values() for file in writer.files})


def _by_config(splits: Iterable[tuple[tuple[str, str], list[str]]]) -> dict[str, Any]:
    files: dict[str, Any] = {}
    for (name, split), paths in splits:
        files.setdefault(name, {})[split] = paths
    return files
