import logging
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Any

from trl_search.builder.config import DifficultyConfig, EvalConfig, RunConfig, SearchConfig
from trl_search.builder.describe import carry_over, describe_run
from trl_search.builder.journal import RunJournal
from trl_search.builder.progress import Progress
from trl_search.builder.ranks import Ranks, join_ranks
from trl_search.builder.run import SearchRun
from trl_search.collector import sparing_old_objects
from trl_search.engines.base import Engine
from trl_search.engines.config import EngineConfig, as_engine_config
from trl_search.engines.factory import make_engine
from trl_search.engines.gpu_sharing import share_gpu
from trl_search.engines.model import ModelSource
from trl_search.errors import InputError
from trl_search.exports.export import export
from trl_search.exports.hub import open_repository
from trl_search.problems.overlap.trained_on import count_trained_on
from trl_search.problems.overlap.wording import Wording
from trl_search.problems.reader import ProblemReader
from trl_search.record.log import LogReader, LogWriter, drop_torn_lines
from trl_search.record.record import Record
from trl_search.record.regrade import regrade_failures
from trl_search.record.resuming import require_same_experiment, store_problems
from trl_search.rewards.identity import import_function
from trl_search.rewards.judge import JudgeReward
from trl_search.rewards.rewards import RewardFuncs, Rewards
from trl_search.sampling.budget import Budget
from trl_search.sampling.loop import run_searches
from trl_search.sampling.policy import Policy
from trl_search.sampling.preview import log_first_problem
from trl_search.search.steps import StepSplitter, split_steps
from trl_search.search.strategy import Strategy
from trl_search.search.tree import Verdict

logger = logging.getLogger(__name__)


class SearchDatasetBuilder:
    """Searches for solutions with a model, and keeps what it finds in a folder that is also a dataset.

    Args:
        model (`str` or `PreTrainedModel`):
            A Hub id, a folder, a PEFT adapter or a loaded model. Weights are loaded only when there is work to do.
        engine ([`EngineConfig`], `dict` or `Engine`, *optional*):
            Where the model runs: transformers by default. Or an engine of your own.
        processing_class (`PreTrainedTokenizerBase` or `ProcessorMixin`, *optional*):
            By default the model's own.
        reward_func (`Callable`, `str` or a list of them, *optional*):
            Reward functions with TRL's signature, plain or async, or their import paths. By default `answer_reward`.
        step_splitter (`Callable[[str], list[str]]` or `str`, *optional*):
            Cuts a solution into steps that join to it exactly.
    """

    def __init__(
        self,
        model: Any,
        engine: EngineConfig | dict[str, Any] | Engine | None = None,
        *,
        processing_class: Any = None,
        reward_func: RewardFuncs = None,
        step_splitter: StepSplitter | str | None = None,
    ):
        self._engine = engine if isinstance(engine, Engine) else None
        self.source = ModelSource(model, as_engine_config(None if self._engine else engine), processing_class)
        self.reward_func = reward_func
        self.step_splitter = (
            import_function(step_splitter) if isinstance(step_splitter, str) else step_splitter or split_steps
        )

    def build(self, problems: Any, config: SearchConfig) -> SearchRun:
        """Search `problems` and write the `sft`, `dpo`, `stepwise` and `rollouts` configs.

        `problems` is a file, a folder, a Hub id, a dataset or a list of rows. The same call again resumes.
        """
        return self._run(problems, config)

    def filter(self, problems: Any, config: DifficultyConfig) -> SearchRun:
        """Measure how hard each problem is for the model, and write the `selected` and `scored` configs."""
        return self._run(problems, config)

    def evaluate(self, problems: Any, config: EvalConfig) -> SearchRun:
        """Measure accuracy and pass@k. They are in `stats["scores"]`, and the outputs in `rollouts`."""
        return self._run(problems, config)

    def _run(self, problems: Any, config: RunConfig) -> SearchRun:
        strategy, rewards = config.make_strategy(), Rewards(self.reward_func, config)
        if self.source.engine.chat_api_base_url and strategy.continues_prefixes():
            raise InputError(
                "A chat-only API cannot continue a solution from the middle, which tree search needs. "
                "Use `strategy='rejection'` (to filter, `method='pass_rate'`), or serve the model with vLLM."
            )
        ranks, record = join_ranks(), Record(config.output_dir)
        # The cheapest checks come first, and all of them before the weights are loaded.
        reader = ProblemReader(problems, config, rewards.reference_check) if ranks.is_main else None
        if config.push_to_hub and ranks.is_main:
            open_repository(config.hub_dataset_id or record.run_folder.resolve().name, config.hub_public)
        judges = [each.function.source for each in rewards.each if isinstance(each.function, JudgeReward)]
        share_gpu(judges if self._engine else [self.source, *judges])
        policy = Policy(self.source, self._engine or make_engine(self.source), config, self.step_splitter)
        job = _Job(record, config, strategy, policy, rewards)

        with sparing_old_objects(), ExitStack() as lock:
            count = 0
            if reader is not None:
                lock.enter_context(record.locked())
                count = job.prepare(reader)
            (count,) = ranks.total([count])
            job.search(ranks, count)
            if ranks.is_main:
                export(record, record.read_settings())
        ranks.wait()

        run = SearchRun(config.output_dir)
        if not run.stats["rollouts"] and not run.stats["unfinished"]:
            first = run.skipped(limit=1)[0]
            raise InputError(f"No problem could be searched. Row {first['row']}: {first['reason']}.")
        if config.push_to_hub and ranks.is_main:
            logger.warning("Pushed to %s", run.push_to_hub(public=config.hub_public))
        return run


@dataclass
class _Job:
    """One call of `build`, `filter` or `evaluate`."""

    record: Record
    config: RunConfig
    strategy: Strategy
    policy: Policy
    rewards: Rewards

    def prepare(self, reader: ProblemReader) -> int:
        """Check that it continues what is in the folder, store its problems, and return their number."""
        record, config = self.record, self.config
        settings = describe_run(config, self.strategy, self.policy, self.rewards, reader)
        earlier = record.read_settings() if record.exists() else None
        drop_torn_lines(record.log_folder(earlier or settings))
        with closing(LogReader(record.log_folder(earlier or settings))) as log:
            graded = log.count(Verdict.RIGHT, Verdict.WRONG)
            if earlier and log.count(*Verdict):
                require_same_experiment(record, earlier, settings, config.fixed, self.strategy.limits, graded > 0)
            if earlier:
                carry_over(earlier, settings)
            count = store_problems(record, reader, settings, earlier, self.rewards if graded else None)
            if config.kind == "eval":
                usable = (problem for problem in record.problems(settings) if not problem.skipped)
                wordings = (Wording.of(problem, config.instruction) for problem in usable)
                settings.trained_on = count_trained_on(self.policy.source.name, wordings)
            record.write_settings(settings)
            log_first_problem(record.problems(settings), self.policy.requests.template, self.rewards)
            self.rewards.count_earlier(graded)
            regrade_failures(record, settings, self.rewards, log)
        return count

    def search(self, ranks: Ranks, count: int) -> None:
        settings, config = self.record.read_settings(), self.config
        folder = self.record.log_folder(settings)
        with closing(LogReader(folder)) as earlier:
            budget = Budget(typical_length=config.max_completion_length)
            if config.max_total_tokens is not None:
                budget.left = (config.max_total_tokens - earlier.generated_tokens()) // ranks.size
            ranks.wait()
            with (
                Progress(ranks, count, self.strategy.max_rollouts) as progress,
                closing(LogWriter(folder, ranks.rank)) as log,
            ):
                journal = RunJournal(earlier, log, progress, settings.plan, ranks.size)
                share = self.record.problems(settings).share(ranks.rank, ranks.size)
                usable = (problem for problem in share if not problem.skipped)
                searches = run_searches(usable, self.strategy, self.policy, self.rewards, journal, budget)
                with closing(searches):
                    for search in searches:
                        journal.finish(search)
