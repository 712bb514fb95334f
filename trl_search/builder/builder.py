import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from trl_search.builder.config import DifficultyConfig, EvalConfig, RunConfig, SearchConfig
from trl_search.builder.evaluations import Evaluations, named_test_sets
from trl_search.builder.job import Job
from trl_search.builder.pilot import Pilot
from trl_search.builder.projection import Projection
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
from trl_search.problems.reader import ProblemReader
from trl_search.problems.sources.rows import open_test_set
from trl_search.record.record import Record, require_empty
from trl_search.record.test_sets import FILE as TEST_SETS
from trl_search.record.test_sets import claim_folder, read_test_sets, write_test_sets
from trl_search.rewards.identity import import_function
from trl_search.rewards.judge import JudgeReward
from trl_search.rewards.rewards import RewardFuncs, Rewards
from trl_search.sampling.policy import Policy
from trl_search.sampling.preview import log_first_problem
from trl_search.search.steps import StepSplitter, split_steps

logger = logging.getLogger(__name__)

ONLY = ""
"""The name of a job's only run, which has `output_dir` to itself."""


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
        self._run({ONLY: problems}, config)
        return SearchRun(config.output_dir)

    def filter(self, problems: Any, config: DifficultyConfig) -> SearchRun:
        """Measure how hard each problem is for the model, and write the `selected` and `scored` configs."""
        self._run({ONLY: problems}, config)
        return SearchRun(config.output_dir)

    def evaluate(self, problems: Any, config: EvalConfig) -> Any:
        """Measure accuracy, pass@k and majority voting. They are in `stats["scores"]`, and the outputs in `rollouts`.

        One test set gives a [`SearchRun`]. Several, as a dictionary by name or as a list of files and Hub ids, give a
        mapping from each name to its run, which is kept in a folder of that name in `output_dir`.
        """
        test_sets = named_test_sets(problems)
        self._run(test_sets or {ONLY: problems}, config)
        return Evaluations(config.output_dir) if test_sets else SearchRun(config.output_dir)

    def dry_run(self, problems: Any, config: RunConfig, pilot_problems: int | None = None) -> Projection:
        """Check a `build`, `filter` or `evaluate` with this `config`, log its first prompts, and project its figures.

        A pilot searches `pilot_problems` of the problems: by default 8 to 64, and with 0 the model is not loaded.
        Nothing is written to `output_dir`, to the Hub or to a tracker.
        """
        if (ranks := join_ranks()).size > 1:
            raise InputError("A dry run is one process. Start it without the launcher.")
        if pilot_problems is not None and pilot_problems < 0:
            raise InputError(f"`pilot_problems` must be at least 0, not {pilot_problems}.")
        sources = config.kind == "eval" and named_test_sets(problems) or {ONLY: problems}
        job, readers = self._check(sources, config, ranks, open_hub=False)
        spent = sum(job.earlier_tokens(Record(config.folder / name), each.rows) for name, each in readers.items())

        with TemporaryDirectory(prefix="trl-search-") as folder:
            pilot = Pilot(replace(job, config=config.for_pilot(folder)), pilot_problems)
            for reader in readers.values():
                pilot.add(reader, reader.rows)
            projection = pilot.project()
        if spent:
            projection.notes.append(f"{config.folder} holds {spent:,} of the run's tokens already, and would go on.")
        return projection

    def _run(self, sources: Mapping[str, Any], config: RunConfig) -> None:
        """`sources` are the problems of each run, by the name of its folder in `output_dir`."""
        ranks, folder = join_ranks(), config.folder
        job, readers = self._check(sources, config, ranks)
        records = {name: Record(folder / name) for name in sources}
        several = ranks.is_main and ONLY not in sources

        with sparing_old_objects(), closing(job.trackers), ExitStack() as locks:
            if several:
                claim_folder(folder)
            count = 0
            for name, reader in readers.items():
                locks.enter_context((record := records[name]).locked())
                count += job.prepare(record, reader, reader.rows)
                log_first_problem(record.problems(record.read_settings()), job.policy.requests.template, job.rewards)
            if several:
                write_test_sets(folder, sources)
            (count,) = ranks.total([count])
            for _ in job.search(list(records.values()), count):
                pass
            for name in readers:
                export(records[name], records[name].read_settings())
                job.trackers.log_results(SearchRun(folder / name).stats, test_set=name)
        ranks.wait()

        for name in sources:
            run = SearchRun(folder / name)
            with _about(name):
                run.require_searched()
            if config.push_to_hub and ranks.is_main:
                logger.warning("Pushed to %s", run.push_to_hub(public=config.hub_public))

    def _check(
        self, sources: Mapping[str, Any], config: RunConfig, ranks: Ranks, open_hub: bool = True
    ) -> tuple[Job, dict[str, ProblemReader]]:
        """The cheapest checks come first, and none loads the weights. Only the main process reads the problems."""
        strategy, rewards = config.make_strategy(), Rewards(self.reward_func, config)
        if self.source.engine.chat_api_base_url and strategy.continues_prefixes():
            raise InputError(
                "A chat-only API cannot continue a solution from the middle, which tree search needs. "
                "Use `strategy='rejection'` (to filter, `method='pass_rate'`), or serve the model with vLLM."
            )
        config.require_trackers()
        if config.push_to_hub and ONLY not in sources:
            raise InputError("Each test set is a dataset of its own. Upload those you want with `trl-search push`.")
        if ranks.is_main:
            _require_layout(config.folder, several=ONLY not in sources)
        readers = {}
        for name, source in sources.items() if ranks.is_main else ():
            with _about(name):
                rows = open_test_set(source) if config.kind == "eval" else source
                readers[name] = ProblemReader(rows, config, rewards.reference_check)
        if config.push_to_hub and ranks.is_main and open_hub:
            repo_id = config.hub_dataset_id or config.folder.resolve().name
            open_repository(repo_id, config.hub_public)
        judges = [each.function.source for each in rewards.each if isinstance(each.function, JudgeReward)]
        share_gpu(judges if self._engine else [self.source, *judges])
        policy = Policy(self.source, self._engine or make_engine(self.source), config, self.step_splitter)
        return Job(config, strategy, policy, rewards, ranks), readers


def _require_layout(folder: Path, several: bool) -> None:
    """A folder holds one run, or one for each test set, and cannot change from one kind to the other."""
    if not several and (names := read_test_sets(folder)):
        raise InputError(
            f"{folder} holds a run for each test set. Give all the sets again, or the folder of one as `output_dir`, "
            f"such as {folder / names[0]}."
        )
    if several and Record(folder).exists():
        raise InputError(f"{folder} holds a single run. For several test sets, use a new or empty `output_dir`.")
    if several and not (folder / TEST_SETS).is_file():
        require_empty(folder, folder.glob("[!.]*"))


@contextmanager
def _about(test_set: str) -> Iterator[None]:
    """Say in an error which of several test sets it is about."""
    try:
        yield
    except InputError as error:
        if test_set == ONLY:
            raise
        raise InputError(f"Test set {test_set}: {error}") from error
