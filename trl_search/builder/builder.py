import logging
from contextlib import ExitStack, closing
from typing import Any

from trl_search.builder.config import DifficultyConfig, EvalConfig, RunConfig, SearchConfig
from trl_search.builder.journal import RunJournal
from trl_search.builder.progress import Progress
from trl_search.builder.ranks import Ranks, join_ranks
from trl_search.builder.run import SearchRun
from trl_search.builder.settings import describe_run, require_same_experiment
from trl_search.engines.base import Engine
from trl_search.engines.config import EngineConfig
from trl_search.engines.factory import make_engine
from trl_search.engines.model import ModelSource
from trl_search.errors import InputError
from trl_search.exports.export import export
from trl_search.exports.hub import open_repository
from trl_search.problems.reader import ProblemReader
from trl_search.record.log import LogReader, LogWriter, drop_torn_lines
from trl_search.record.record import Record
from trl_search.rewards.calls import Grader, RewardFunc, import_function
from trl_search.rewards.rewards import reference_check, resolve_reward
from trl_search.sampling.budget import Budget
from trl_search.sampling.loop import SearchLoop
from trl_search.sampling.policy import Sampler
from trl_search.search.steps import StepSplitter, split_steps

logger = logging.getLogger(__name__)


class SearchDatasetBuilder:
    """Searches for solutions with a model, and keeps what it finds in a folder that is also a dataset.

    Args:
        model (`str` or `PreTrainedModel`):
            A Hub id, a folder, a PEFT adapter or a loaded model. Weights are loaded only when there is work to do.
        engine ([`EngineConfig`] or `Engine`, *optional*):
            Where the model runs: transformers by default. Or an engine of your own.
        processing_class (`PreTrainedTokenizerBase` or `ProcessorMixin`, *optional*):
            By default the model's own.
        reward_func (`Callable` or `str`, *optional*):
            A reward function with TRL's signature, plain or async, or its import path. By default `answer_reward`.
        step_splitter (`Callable[[str], list[str]]` or `str`, *optional*):
            Cuts a solution into steps that join to it exactly.
    """

    def __init__(
        self,
        model: Any,
        engine: EngineConfig | Engine | None = None,
        *,
        processing_class: Any = None,
        reward_func: RewardFunc | str | None = None,
        step_splitter: StepSplitter | str | None = None,
    ):
        config = engine if isinstance(engine, EngineConfig) else EngineConfig()
        self._engine = engine if isinstance(engine, Engine) else None
        self.source = ModelSource(model, config, processing_class)
        self.reward_func = resolve_reward(reward_func)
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
        if self.source.engine.chat_api_base_url and config.make_strategy().continues_prefixes():
            raise InputError(
                "A chat-only API cannot continue a solution from the middle, which tree search needs. "
                "Use `strategy='rejection'` (to filter, `method='pass_rate'`), or serve the model with vLLM."
            )
        ranks, record = join_ranks(), Record(config.output_dir)
        # The cheapest checks come first, and all of them before the weights are loaded.
        reader = ProblemReader(problems, config, reference_check(self.reward_func)) if ranks.is_main else None
        if config.push_to_hub and ranks.is_main:
            open_repository(config.hub_dataset_id or record.run_folder.resolve().name, config.hub_public)
        sampler = Sampler(self.source, config, self.step_splitter)
        engine = self._engine or make_engine(self.source)

        with ExitStack() as lock:
            count = 0
            if reader is not None:
                lock.enter_context(record.locked())
                count = self._prepare(record, reader, sampler, config)
            (count,) = ranks.total([count])
            self._search(ranks, record, count, engine, sampler, config)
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

    def _prepare(self, record: Record, reader: ProblemReader, sampler: Sampler, config: RunConfig) -> int:
        """Check that the run continues what is in the folder, store its problems, and return their number."""
        settings = describe_run(config, self.source, sampler, reader, self.reward_func)
        earlier = record.read_settings() if record.exists() else None
        if earlier:
            settings.grading = earlier.grading
            drop_torn_lines(record.log_folder(earlier))
            with closing(LogReader(record.log_folder(earlier))) as log:
                if not log.is_empty():
                    require_same_experiment(record.run_folder, earlier, settings, config)
        count = record.store_problems(reader, settings, earlier)
        record.write_settings(settings)
        return count

    def _search(
        self, ranks: Ranks, record: Record, count: int, engine: Engine, sampler: Sampler, config: RunConfig
    ) -> None:
        settings, strategy = record.read_settings(), config.make_strategy()
        folder = record.log_folder(settings)
        with closing(LogReader(folder)) as earlier:
            budget = Budget(typical_length=config.max_completion_length)
            if config.max_total_tokens is not None:
                budget.left = (config.max_total_tokens - earlier.generated_tokens()) // ranks.size
            ranks.wait()
            with (
                Progress(ranks, count, strategy.max_rollouts) as progress,
                closing(LogWriter(folder, ranks.rank)) as log,
                closing(Grader(self.reward_func, config.reward_workers)) as grader,
            ):
                journal = RunJournal(earlier, log, progress, grader, ranks.size)
                loop = SearchLoop(engine, sampler, grader, strategy, journal, budget)
                share = record.problems(settings).share(ranks.rank, ranks.size)
                with closing(loop.run(problem for problem in share if not problem.skipped)) as searches:
                    for search in searches:
                        journal.finish(search)
