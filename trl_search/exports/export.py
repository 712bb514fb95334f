"""Derive the datasets, the statistics, the card and the report from a run's record."""

import json
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import Any

from datasets import Features

from trl_search.collector import sparing_old_objects
from trl_search.exports.card import CHART, dataset_card
from trl_search.exports.charts import difficulty_chart
from trl_search.exports.evaluation import Evaluation
from trl_search.exports.parquet import SplitWriter, remove_stale
from trl_search.exports.replies import NotKept
from trl_search.exports.report import Report
from trl_search.exports.selection import Selection
from trl_search.exports.stats import Stats
from trl_search.exports.tables import Tables
from trl_search.exports.training_data import TrainingData
from trl_search.files import replacing, write_text
from trl_search.problems.overlap.sides import Side, assign_sides, read_sides, write_sides
from trl_search.record.record import Record
from trl_search.record.settings import Settings

TABLES: dict[str, type[Tables]] = {"build": TrainingData, "filter": Selection, "eval": Evaluation}


@sparing_old_objects()
def export(record: Record, settings: Settings) -> None:
    tables = TABLES[settings.kind](record, settings)
    sides = _sides(record, settings)
    try:
        _write(record, settings, tables, sides)
    except NotKept:
        _write(record, settings, TrainingData(record, settings, rendered=True), sides)


def _sides(record: Record, settings: Settings) -> Mapping[str, Side]:
    """They are stored, so that no problem changes sides while `test_size` stays the same."""
    if not (test_size := settings.export_options.get("test_size")):
        return {}
    usable = (problem for problem in record.problems(settings) if not problem.skipped)
    sides = assign_sides(usable, test_size, read_sides(record.folder, test_size), settings.options["instruction"])
    write_sides(record.folder, test_size, sides)
    return sides


def _write(record: Record, settings: Settings, tables: Tables, sides: Mapping[str, Side]) -> None:
    folder, stats, report, plan = record.run_folder, Stats(), Report(settings), settings.plan
    with ExitStack() as files_in_progress:
        skipped = files_in_progress.enter_context(replacing(folder / "skipped.jsonl"))
        writers = {
            (name, split): files_in_progress.enter_context(SplitWriter(folder, name, split, Features(features)))
            for name, features in tables.features.items()
            for split in ("train", "test")
        }
        for problem, tree, history in record.trees(settings):
            finished = plan in history.finished_under
            problem.skipped = problem.skipped or tables.skip_reason(
                tree, finished, None if finished else history.failure
            )
            stats.add_work(tree, history.seconds, settings.options["max_completion_length"])
            if problem.skipped:
                stats.add_skipped(problem.skipped)
                skipped.write(json.dumps({"row": problem.row, "reason": problem.skipped}).encode() + b"\n")
            else:
                stats.add_problem(tree)
                stats.unfinished += not finished
                report.add(problem, tree)
            side = sides.get(problem.id, "train")
            stats.on_neither_side += side is None and not problem.skipped
            for name, row in tables.rows(problem, tree):
                if side:
                    writers[name, side].add(row)

    files = _by_config((key, writer.files) for key, writer in writers.items() if writer.rows)
    rows = {name: writers[name, "train"].rows + writers[name, "test"].rows for name in tables.features}
    summary = stats.as_dict() | tables.stats() | {"rows": rows}
    write_text(folder / "stats.json", json.dumps(summary, indent=2) + "\n")
    write_text(folder / "report.html", report.html(summary))
    write_text(folder / CHART, difficulty_chart(settings.kind, summary))
    write_text(folder / "README.md", dataset_card(settings, summary, files, tables.features))
    write_text(record.folder / "files.json", json.dumps(files, indent=2) + "\n")
    remove_stale(folder, {file for writer in writers.values() for file in writer.files})


def config_features(record: Record, settings: Settings, stats: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The types of each config's columns, in the export that gave `stats`."""
    if stats.get("row_format") == "rendered":
        return TrainingData(record, settings, rendered=True).features
    return TABLES[settings.kind](record, settings).features


def _by_config(splits: Iterable[tuple[tuple[str, str], list[str]]]) -> dict[str, Any]:
    files: dict[str, Any] = {}
    for (name, split), paths in splits:
        files.setdefault(name, {})[split] = paths
    return files
