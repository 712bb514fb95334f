"""From problems to a trained model, and the evidence that it is better."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from trl_search.builder.run import SearchRun
from trl_search.engines.model import ModelSource
from trl_search.errors import InputError
from trl_search.improvement import defaults
from trl_search.improvement.checks import prepare
from trl_search.improvement.config import ImproveConfig
from trl_search.improvement.launch import Launcher
from trl_search.improvement.plan import Data, Plan
from trl_search.improvement.problem_folders import ProblemFolders
from trl_search.improvement.publish import Repositories, write_evidence
from trl_search.improvement.result import START, Candidate, Improvement, PromptTrial
from trl_search.improvement.split import Split
from trl_search.improvement.stages import Stage, Stages, claimed

logger = logging.getLogger(__name__)


def improve(model: Any, problems: Any, config: ImproveConfig) -> Improvement:
    """Search, train and evaluate, and keep the stage that does best on validation problems. The same call resumes.

    Args:
        model (`str` or `Path`):
            A Hub id, a folder or a PEFT adapter.
        problems:
            A file, a folder, a Hub id, a dataset or a list of rows.
        config ([`ImproveConfig`]):
            `output_dir` ends with `model/`, which loads with `from_pretrained`, and `report.html`.
    """
    folder = Path(config.output_dir).expanduser().resolve()
    source, launcher, plan, split = prepare(model, problems, config)
    repositories = Repositories(config) if config.push_to_hub else None
    with claimed(folder):
        logger.info("%s", split)
        result = _Pipeline(source, config, plan, Stages(folder, launcher), launcher, split).run()
        write_evidence(result)
        if repositories:
            repositories.push(result)
    return result


class _Pipeline:
    def __init__(
        self, start: ModelSource, config: ImproveConfig, plan: Plan, stages: Stages, launcher: Launcher, split: Split
    ):
        self._start, self._config, self._plan, self._stages, self._split = start, config, plan, stages, split
        self._folders = ProblemFolders(stages.problems_folder(split.fingerprint()), split, start.is_plain)
        self._training = defaults.TrainingDefaults(start, launcher, config)
        self._result = Improvement(stages.folder, start.public_name, split.name, split.sizes)
        self._next_row = 1
        """Of the training problems, where the next round's search begins."""

    def run(self) -> Improvement:
        plan, result = self._plan, self._result
        for part in self._split.parts:
            self._problems(part)  # What cannot be written is then found before the first stage.
        plan.length = plan.length or self._find_length()
        self._validate_start()
        for number in range(1, self._config.num_rounds + 1):
            self._round(number)

        merged = self._run("model", "merge", result.kept.model, {})
        tests = {"dataset_name": [self._problems(name) for name in self._split.parts if name.startswith("test/")]}
        result.tests.append(self._run(f"test/{START}", "eval", self._start.name, tests))
        if result.kept.name != START:
            result.tests.append(self._run("test/model", "eval", str(merged), tests))
        result.seconds, result.max_completion_length = self._stages.seconds, plan.length
        return result

    def _validate_start(self) -> None:
        """Settles the instruction too: with one that harms the start, undoing the harm would pass for a gain."""
        plan, result = self._plan, self._result
        start = self._validate(START, self._start.name)
        is_added = self._split.is_changed_by(plan.instruction)
        if is_added and self._config.tries_bare_questions:
            usual, plan.instruction = plan.instruction, ""
            bare = self._validate(f"{START}-bare", self._start.name)
            result.prompt_trial = PromptTrial(instructed=start.accuracy, bare=bare.accuracy)
            logger.info("%s", result.prompt_trial)
            if result.prompt_trial.bare_wins:
                start = replace(bare, name=START)
            else:
                plan.instruction = usual
        result.instruction = plan.instruction if is_added else ""
        result.candidates.append(start)

    def _round(self, number: int) -> None:
        config, best = self._config, self._result.kept
        model, data, count = best.model, {"dataset_name": self._problems("train")}, self._split.sizes["train"]
        if "filter" in config.stage_names:
            hard = self._search("filter", number, model, data, {})
            data, count = {"dataset_name": str(hard.path), "dataset_config": "selected"}, hard.stats["selected"]
            if not count:
                self._result.note(f"The filter of round {number} selected no problem to train on.")
                return
        if "build" in config.stage_names:
            breadth = defaults.build_options(config.tokens_a_search, count, best.mean_length)
            built = self._search("build", number, self._plan.teacher or model, data, breadth)
            model = self._train_on_rows(number, model, built)
        if "grpo" in config.stage_names:
            self._train("grpo", number, model, data, self._training.grpo(count, self._plan.length or 0))

    def _train_on_rows(self, number: int, model: str, built: SearchRun) -> str:
        """SFT and then DPO, as far as they are among the stages. Gives the last model."""
        if self._plan.teacher:
            self._stages.run(Stage(built.path.name, "export", {"student": model}))
        for command in (name for name in ("sft", "dpo") if name in self._config.stage_names):
            if rows := built.stats["rows"][command]:
                options = getattr(self._training, command)(rows, built.stats["longest_row_tokens"])
                data = {"dataset_name": str(built.path), "dataset_config": command}
                model = self._train(command, number, model, data, options)
            else:
                self._result.note(f"The search of round {number} gave no rows for `{command}`.")
        return model

    def _find_length(self) -> int:
        """Pilots with ever longer limits, until few solutions are cut off or the model's context is full."""
        data = {"dataset_name": self._problems("train")}
        context = self._start.context_length or max(defaults.PILOT_LIMITS)
        pilot = {"max_problems": defaults.PILOT_PROBLEMS, "temperature": 1.0}
        for limit in defaults.PILOT_LIMITS:
            stage = self._plan.stage(f"pilot/{limit}", "eval", self._start.name, data)
            stage.chosen |= pilot | {"max_completion_length": limit, "num_samples": 1}
            rollouts = SearchRun(self._stages.run(stage)).rollouts
            finished = [row["generated_tokens"] for row in rollouts if row["finish_reason"] == "stop"]
            if len(finished) >= 0.9 * len(rollouts) or limit >= context:
                break
        if not finished:
            raise InputError(f"No solution of a pilot ended within {limit:,} tokens. Set `max_completion_length`.")
        length = min(defaults.length_limit(finished), context, self._config.tokens_a_search or context)
        logger.info("Solutions may have %s tokens. Set `max_completion_length` to choose for yourself.", f"{length:,}")
        return length

    def _search(self, command: str, number: int, model: str, data: Data, options: Data) -> SearchRun:
        """A round's first search reads the training problems, from where the last round's stopped."""
        is_first = command == self._config.stage_names[0]
        own = {"seed": self._seed(number), "max_total_tokens": self._config.tokens_a_search}
        own["first_row"] = self._next_row if is_first else 1
        run = SearchRun(self._run(f"{command}-{number}", command, model, data, options, **own))
        self._result.searches.append(run)
        if is_first:
            self._next_row = defaults.next_row(self._next_row, run.stats)
        return run

    def _train(self, command: str, number: int, model: str, data: Data, options: Data) -> str:
        name = f"{command}-{number}"
        trained = str(self._run(name, command, model, data, options, seed=self._seed(number)))
        self._result.candidates.append(self._validate(name, trained))
        return trained

    def _seed(self, number: int) -> int:
        return self._config.seed + number - 1

    def _validate(self, name: str, model: str) -> Candidate:
        scores = self._run(f"validation/{name}", "eval", model, {"dataset_name": [self._problems("validation")]})
        candidate = Candidate(name, model, SearchRun(scores))
        logger.info("%s solves %s of the validation problems.", name, f"{candidate.accuracy:.1%}")
        return candidate

    def _run(self, *args: Any, **own: Any) -> Path:
        return self._stages.run(self._plan.stage(*args, **own))

    def _problems(self, part: str) -> str:
        return self._folders.path(part, self._plan.instruction)
