"""What `improve` would do, with a dry run of its first stage that samples the training problems."""

import math
import tempfile
from pathlib import Path
from typing import Any

from trl_search.improvement.checks import prepare
from trl_search.improvement.config import ImproveConfig
from trl_search.improvement.defaults import build_options
from trl_search.improvement.launch import Launcher
from trl_search.improvement.problem_folders import ProblemFolders
from trl_search.improvement.stages import Stages


def dry_run(model: Any, problems: Any, config: ImproveConfig) -> str:
    """It writes nothing to `output_dir` or the Hub."""
    start, _, plan, split = prepare(model, problems, config)
    command = config.stage_names[0] if config.stage_names[0] != "grpo" else "eval"
    searcher, usual = start.name, {}
    if command == "build":
        searcher = plan.teacher or searcher
        # No length is known before the start is validated, so a budget gets the smallest trees.
        usual = build_options(config.tokens_a_search, split.sizes["train"], mean_length=math.inf)
    with tempfile.TemporaryDirectory() as name:
        folders = ProblemFolders((folder := Path(name)) / "problems", split, start.is_plain)
        data = {"dataset_name": folders.path("train", plan.instruction)}
        stage = plan.stage(
            "pilot", command, searcher, data, usual, dry_run=True, max_total_tokens=config.tokens_a_search
        )
        Stages(folder, Launcher(None, None)).run(stage)
        projection = (folder / "logs" / "pilot.log").read_text(encoding="utf-8")
    stages = f"Each of {config.num_rounds} rounds runs" if config.num_rounds > 1 else "It runs"
    lines = [str(split)]
    if config.tries_bare_questions and split.is_changed_by(plan.instruction):
        lines.append("The instruction will be left out if the start does better without it in validation.")
    lines += [f"{stages} {', '.join(config.stage_names)}. This is for `{command}` alone:", projection.rstrip()]
    return "\n".join(lines)
