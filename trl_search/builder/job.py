"""One call of `build`, `filter` or `evaluate`. An evaluation may fill several runs, which share one loop."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

from trl_search.builder.config import RunConfig
from trl_search.builder.describe import carry_over, describe_run
from trl_search.builder.journal import RunJournal
from trl_search.builder.progress import Progress, Workload
from trl_search.builder.ranks import Ranks
from trl_search.builder.tracking import Trackers
from trl_search.problems.overlap.trained_on import count_trained_on
from trl_search.problems.overlap.wording import Wording
from trl_search.problems.problem import Problem
from trl_search.problems.sources.rows import Rows
from trl_search.record.log import LogReader, LogWriter, drop_torn_lines
from trl_search.record.record import Record
from trl_search.record.regrade import regrade_failures
from trl_search.record.resuming import require_same_experiment, store_problems
from trl_search.record.settings import Settings
from trl_search.rewards.rewards import Rewards
from trl_search.sampling.budget import Budget
from trl_search.sampling.loop import Search, run_searches
from trl_search.sampling.policy import Policy
from trl_search.search.strategy import Strategy
from trl_search.search.tree import Verdict


@dataclass
class Job:
    config: RunConfig
    strategy: Strategy
    policy: Policy
    rewards: Rewards
    ranks: Ranks
    trackers: Trackers = field(default_factory=Trackers)

    def prepare(self, record: Record, problems: Iterable[Problem], rows: Rows) -> int:
        """Check that it continues what is in `record`, store the problems of `rows`, and return their number."""
        config = self.config
        settings = describe_run(config, self.strategy, self.policy, self.rewards, rows)
        earlier = record.read_settings() if record.exists() else None
        drop_torn_lines(record.log_folder(earlier or settings))
        with closing(LogReader(record.log_folder(earlier or settings))) as log:
            graded = log.count(Verdict.RIGHT, Verdict.WRONG)
            if earlier:
                self._require_same(record, earlier, settings, log)
                carry_over(earlier, settings)
            count = store_problems(record, problems, settings, earlier, self.rewards if graded else None)
            if config.kind == "eval":
                usable = (problem for problem in record.problems(settings) if not problem.skipped)
                wordings = (Wording.of(problem, config.instruction) for problem in usable)
                settings.trained_on = count_trained_on(self.policy.source.name, wordings)
            record.write_settings(settings)
            self.rewards.count_earlier(graded)
            regrade_failures(record, settings, self.rewards, log)
        return count

    def earlier_tokens(self, record: Record, rows: Rows) -> int:
        """Those that `record` holds, if the job's settings allow it to go on there. This writes nothing."""
        record.require_usable()
        if not record.exists():
            return 0
        earlier = record.read_settings()
        with closing(LogReader(record.log_folder(earlier))) as log:
            settings = describe_run(self.config, self.strategy, self.policy, self.rewards, rows)
            self._require_same(record, earlier, settings, log)
            return log.generated_tokens()

    def search(self, records: Sequence[Record], count: int) -> Iterator[Search]:
        """Search this process's share of the `count` prepared problems, and yield each search when it is logged."""
        config, ranks = self.config, self.ranks
        settings = {record: record.read_settings() for record in records}
        folders = {record: record.log_folder(settings[record]) for record in records}
        with ExitStack() as stack:
            earlier = {record: stack.enter_context(closing(LogReader(folders[record]))) for record in records}
            tracked = ranks.is_main and config.report_to
            spent = (
                sum(log.generated_tokens() for log in earlier.values()) if config.max_total_tokens or tracked else 0
            )
            budget = Budget(typical_length=config.max_completion_length)
            if config.max_total_tokens is not None:
                budget.left = (config.max_total_tokens - spent) // ranks.size
            if tracked:
                self.trackers.start(config, config.folder, settings[records[0]], first_step=spent)
            ranks.wait()
            work = Workload(count, self.strategy.max_rollouts, config.max_completion_length, budget.left * ranks.size)
            progress = stack.enter_context(Progress(ranks, work, self.policy.engine, config.folder, self.trackers))
            logs = {each: stack.enter_context(closing(LogWriter(folders[each], ranks.rank))) for each in records}
            journal = RunJournal(progress, ranks.size)
            problems = (
                journal.open(problem, earlier[record], logs[record], settings[record].plan)
                for record in records
                for problem in record.problems(settings[record]).share(ranks.rank, ranks.size, config.first_row)
                if not problem.skipped
            )
            searches = run_searches(problems, self.strategy, self.policy, self.rewards, journal, budget)
            for search in stack.enter_context(closing(searches)):
                journal.finish(search)
                yield search

    def _require_same(self, record: Record, earlier: Settings, settings: Settings, log: LogReader) -> None:
        if log.count(*Verdict):
            graded = log.count(Verdict.RIGHT, Verdict.WRONG) > 0
            require_same_experiment(record, earlier, settings, self.config.fixed, self.strategy.limits, graded)
