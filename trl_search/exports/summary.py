"""What a run says when it ends: what was made, where, what went wrong, and what to do next."""

import glob
import math
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trl_search.exports.charts import difficulty_bars
from trl_search.exports.commands import caveats, evaluation_commands, regrade_command, training_commands
from trl_search.exports.evaluation import score_lines
from trl_search.exports.left_out import left_out
from trl_search.precision import computes_in_bf16
from trl_search.record.settings import Settings

MANY = 0.15


def summarize(folder: Path, settings: Settings, stats: dict[str, Any], skipped: list[dict[str, Any]]) -> str:
    rows = ", ".join(f"{count:,} {name}" for name, count in stats["rows"].items())
    lines = [
        *_results(settings.kind, stats),
        "That took {rollouts:,} rollouts, {generated_tokens:,} tokens and {seconds:,.0f} s.".format(**stats),
        f"Wrote {folder}: {rows} rows, and report.html.",
        *_left_out(stats),
        *_warnings(folder, settings, stats),
    ]
    if skipped:
        lines.append(f"Skipped {stats['skipped']:,} rows, listed in {folder / 'skipped.jsonl'}:")
        lines += [f"  row {entry['row']}: {entry['reason']}" for entry in skipped]
    if commands := training_commands(settings, stats, str(folder)):
        if glob.has_magic(str(folder.resolve())):
            lines.append("First give the folder a path without [, * or ?, which `load_dataset` takes for a pattern.")
        lines += ["To train on it:", *(f"  {shlex.join(command + _device_flags())}" for command in commands)]
    if commands := evaluation_commands(settings, stats):
        lines += ["To test the result on what was excluded:", *(f"  {shlex.join(command)}" for command in commands)]
    return "\n".join([*lines, *caveats("\n".join(lines))])


def _device_flags() -> list[str]:
    torch = sys.modules.get("torch")
    if not torch or torch.accelerator.is_available():
        return []
    return ["--use_cpu"] if computes_in_bf16("cpu") else ["--use_cpu", "--bf16", "false"]


def _results(kind: str, stats: dict[str, Any]) -> list[str]:
    problems = f"{stats['problems']:,} problems"
    if kind == "eval":
        return score_lines(stats)
    if kind == "build":
        solutions = f"{stats['correct']:,} right solutions, {stats['distinct_correct']:,} of them sound and distinct"
        return [f"Solved {stats['solved']:,} of {problems}, with {solutions}."]
    _, bars = difficulty_bars(kind, stats)
    tallest = max(1, *bars.values())
    return [
        f"Selected {stats['selected']:,} of {problems}. Failed iterations before a problem was solved:",
        *(f"{label:>10} {'#' * math.ceil(40 * count / tallest)} {count:,}" for label, count in bars.items()),
    ]


def _left_out(stats: dict[str, Any]) -> Iterator[str]:
    for things, counts in left_out(stats).items():
        reasons = ", ".join(f"{count:,} {why}" for why, count in counts.items())
        yield f"Left out {sum(counts.values()):,} {things}: {reasons}."


def _warnings(folder: Path, settings: Settings, stats: dict[str, Any]) -> list[str]:
    warnings = []
    if stats["rollouts"] > stats["ungraded"] and not stats["solved"]:
        warnings.append(
            "Nothing was solved. Read some `rollouts` to see whether the references are right, "
            "then try more rollouts, few-shot examples, easier problems or a stronger model."
        )
    if settings.kind == "build" and stats["correct"] and not stats["rows"]["sft"] and "left_out" in stats:
        warnings.append(
            "Every right solution was left out. The `flaw` column of `rollouts` says why. An export with "
            "`--keep_flawed` or `--require_format false` keeps them."
        )
    if (cut_off := stats["truncated"] - stats["abandoned"]) > MANY * stats["rollouts"]:
        warnings.append(
            f"{cut_off / stats['rollouts']:.0%} of the rollouts were cut off. Raise "
            f"`max_completion_length` from {settings.options['max_completion_length']} and run again to let them "
            "finish, or lower `temperature` in a new run if they ramble."
        )
    if stats["ungraded"]:
        warnings.append(
            f"The reward gave no verdict on {stats['ungraded']:,} rollouts, which count as not right and are in no "
            f"training row. To ask it again:\n  {shlex.join(regrade_command(settings, str(folder)))}"
        )
    if stats["unfinished"]:
        cure = "with a higher `max_total_tokens` " if settings.options["max_total_tokens"] else ""
        warnings.append(f"{stats['unfinished']:,} problems are unfinished. Run again {cure}to go on with them.")
    if stats.get("on_neither_side"):
        warnings.append(
            f"{stats['on_neither_side']:,} problems have near-copies in both `train` and `test`, and are in neither."
        )
    if stats.get("row_format") == "rendered":
        warnings.append(
            "The model's chat template would not train on the solutions as they were sampled, so the rows bring a "
            "template of their own. To train another model on them, export with `--student MODEL`."
        )
    return warnings
