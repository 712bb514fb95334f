"""Problems a minute of the difficulty filter, against the published procedure or against six batched samples."""

import argparse
import random
import tempfile
import time
from dataclasses import dataclass, field

from benchmarks.generate import generate
from trl_search import DifficultyConfig, EngineConfig, SearchDatasetBuilder, check_answer
from trl_search.engines.model import ModelSource
from trl_search.problems.reader import ProblemReader


@dataclass
class Node:
    ids: list[int]
    visits: int = 0
    children: list["Node"] = field(default_factory=list)


class Baselines:
    def __init__(self, model, tokenizer, config):
        self.model, self.tokenizer, self.config, self.tokens = model, tokenizer, config, 0
        self.line_ends = [token for token in range(len(tokenizer)) if "\n" in tokenizer.decode(token)]

    def sample(self, problem, prefixes, **kwargs):
        problems = problem if isinstance(problem, list) else [problem] * len(prefixes)
        prompts = [
            self.tokenizer.apply_chat_template(each.messages, add_generation_prompt=True)["input_ids"] + prefix
            for each, prefix in zip(problems, prefixes, strict=True)
        ]
        room = self.config.max_completion_length - len(prefixes[0])
        rows = generate(
            self.model, self.tokenizer, prompts, room, self.config.temperature, self.config.top_p, **kwargs
        )
        stops = kwargs.get("eos_token_id", ())
        rows = [row[: next((at for at, token in enumerate(row, 1) if token in stops), None)] for row in rows]
        self.tokens += sum(map(len, rows))
        return [prefix + row for prefix, row in zip(prefixes, rows, strict=True)]

    def is_finished(self, ids):
        return ids[-1:] == [self.tokenizer.eos_token_id] or len(ids) >= self.config.max_completion_length

    def is_right(self, problem, ids):
        ended = ids[-1] == self.tokenizer.eos_token_id
        return ended and check_answer(self.tokenizer.decode(ids[:-1]), problem.answer, question=problem.text)

    def published(self, problems):
        """One problem at a time. A node's three steps share one `generate` call, and the rollout takes another."""
        return [self._search(problem) for problem in problems]

    def _search(self, problem):
        root, step_ends = Node([]), [*self.line_ends, self.tokenizer.eos_token_id]
        for _ in range(50):
            path = [root]
            while path[-1].children:
                path.append(min(path[-1].children, key=lambda child: child.visits))
            if not self.is_finished(path[-1].ids):
                path[-1].children = list(map(Node, self.sample(problem, [path[-1].ids] * 3, eos_token_id=step_ends)))
                path.append(random.choice(path[-1].children))
            ids = path[-1].ids
            if self.is_right(problem, ids if self.is_finished(ids) else self.sample(problem, [ids])[0]):
                return True
            for node in path:
                node.visits += 1
        return False

    def six_samples(self, problems, per_batch=3):
        """Batches of 18, next to the best size in `default_engine`."""
        solved = []
        for start in range(0, len(problems), per_batch):
            batch = [problem for problem in problems[start : start + per_batch] for _ in range(6)]
            right = list(map(self.is_right, batch, self.sample(batch, [[]] * len(batch))))
            solved += [any(right[at : at + 6]) for at in range(0, len(batch), 6)]
        return solved


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems")
    parser.add_argument("--against", choices=["published", "six_samples"], required=True)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--max_problems", type=int, default=36)
    parser.add_argument("--max_completion_length", type=int, default=320)
    parser.add_argument("--baseline_problems", type=int, help="Time the baseline on the first so many only.")
    args = parser.parse_args()
    source = ModelSource(args.model, EngineConfig())
    model = source.load()

    with tempfile.TemporaryDirectory() as folder:
        config = DifficultyConfig(
            folder, max_problems=args.max_problems, max_completion_length=args.max_completion_length
        )
        started = time.perf_counter()
        stats = SearchDatasetBuilder(model).filter(args.problems, config).stats
        ours = time.perf_counter() - started
    print(
        f"trl-search: {60 * args.max_problems / ours:.2f} problems/min, {stats['generated_tokens']:,} tokens, "
        f"{stats['selected']} selected",
        flush=True,
    )

    problems = [problem for problem in ProblemReader(args.problems, config) if not problem.skipped]
    problems = problems[: args.baseline_problems]
    baselines = Baselines(model, source.tokenizer, config)
    started = time.perf_counter()
    solved = getattr(baselines, args.against)(problems)
    theirs = time.perf_counter() - started
    print(
        f"{args.against}: {60 * len(problems) / theirs:.2f} problems/min, {baselines.tokens:,} tokens, "
        f"{solved.count(False)} unsolved"
    )
    share = len(problems) / args.max_problems
    print(
        f"Ratios: {theirs / share / ours:.1f}x the problems a minute, "
        f"{baselines.tokens / share / stats['generated_tokens']:.1f}x fewer tokens"
    )


if __name__ == "__main__":
    main()
