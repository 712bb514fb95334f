"""Problems a minute of the difficulty filter, against the published procedure or against six batched samples."""

import argparse
import math
import random
import tempfile
import time
from dataclasses import dataclass, field

from benchmarks.learning.clock import task
from benchmarks.speed.generate import generate
from trl_search import DifficultyConfig, EngineConfig, SearchDatasetBuilder, check_answer
from trl_search.engines.model import ModelSource
from trl_search.problems.reader import ProblemReader


@dataclass
class Node:
    ids: list[int]
    visits: int = 0
    children: list[Node] = field(default_factory=list)


class Baselines:
    def __init__(self, model, tokenizer, config, per_batch, seconds):
        self.model, self.tokenizer, self.config, self.tokens = model, tokenizer, config, 0
        self.per_batch, self.deadline = per_batch, time.perf_counter() + seconds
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
        return map(self._search, problems)

    def _search(self, problem):
        root, step_ends = Node([]), [*self.line_ends, self.tokenizer.eos_token_id]
        for _ in range(50):
            if time.perf_counter() > self.deadline:
                break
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

    def six_samples(self, problems):
        for start in range(0, len(problems), self.per_batch):
            batch = [problem for problem in problems[start : start + self.per_batch] for _ in range(6)]
            right = list(map(self.is_right, batch, self.sample(batch, [[]] * len(batch)), strict=True))
            yield from (any(right[at : at + 6]) for at in range(0, len(batch), 6))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems")
    parser.add_argument("--against", nargs="+", choices=["published", "six_samples"], required=True)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--clock", action="store_true", help="The model is from `benchmarks.learning.clock`.")
    parser.add_argument("--max_problems", type=int, default=64)
    parser.add_argument("--per_batch", type=int, default=3, help="Problems in a batch of `six_samples`.")
    parser.add_argument(
        "--seconds", type=float, default=math.inf, help="Stop a baseline then, and count its open problem as done."
    )
    args = parser.parse_args()
    source = ModelSource(args.model, EngineConfig())
    model = source.load()

    with tempfile.TemporaryDirectory() as folder:
        options = task.OPTIONS if args.clock else {"max_completion_length": 288}
        config = DifficultyConfig(folder, max_problems=args.max_problems, **options)
        started = time.perf_counter()
        run = SearchDatasetBuilder(model).filter(args.problems, config)
        ours = 60 * args.max_problems / (time.perf_counter() - started)
        tokens = run.rollouts.to_pandas().groupby("problem_id").generated_tokens.sum()
        print(f"trl-search: {ours:.2f} problems/min, {tokens.sum():,} tokens, {run.stats['selected']} selected")

    problems = [problem for problem in ProblemReader(args.problems, config) if not problem.skipped]
    for name in args.against:
        baselines, solved = Baselines(model, source.tokenizer, config, args.per_batch, args.seconds), []
        started = time.perf_counter()
        for outcome in getattr(baselines, name)(problems):
            solved.append(outcome)
            whole_batch = name == "published" or len(solved) % args.per_batch == 0
            if whole_batch and time.perf_counter() > baselines.deadline:
                break
        theirs = 60 * len(solved) / (time.perf_counter() - started)
        same = sum(tokens[problem.id] for problem in problems[: len(solved)])
        print(
            f"{name}: {len(solved)} problems, {solved.count(False)} unsolved, {theirs:.2f} problems/min. The filter "
            f"is {ours / theirs:.1f}x as fast, with {baselines.tokens / same:.1f}x fewer tokens on those problems.",
            flush=True,
        )


if __name__ == "__main__":
    main()
