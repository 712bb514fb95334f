"""An engine that follows a script, for testing logic without a model."""

import random
import re
from concurrent.futures import Future

from tests import tiny
from trl_search import SearchDatasetBuilder
from trl_search.engines.base import Completion, Engine

WORDS = "count add share split take keep move check list group match round carry borrow double halve".split()


def problems(count, start=0):
    return [{"question": f"What is {n} + {n}?", "answer": str(2 * n)} for n in range(start, start + count)]


def solver(success_rate=0.5):
    """Writes what is left of four steps, and then an answer that is right at this rate."""

    def solve(question, prefix, rng):
        n = int(re.findall(r"What is (\d+)", question)[-1])
        steps = [f"We {' '.join(rng.choices(WORDS, k=7))}.\n\n" for _ in range(4 - prefix.count("\n\n"))]
        right = rng.random() < (success_rate(n) if callable(success_rate) else success_rate)
        return f"{''.join(steps)}So the final answer is \\boxed{{{2 * n + (not right)}}}."

    return solve


class ScriptedEngine(Engine):
    """`script(prompt, prefix, rng)` gives the continuation, which `ending` follows. Requests finish in any order."""

    def __init__(
        self, script=None, tokenizer=None, batch_size=8, shuffle_seed=0, reply_mark="assistant\n", ending=None
    ):
        self.script, self.tokenizer, self.batch_size = script or solver(), tokenizer or tiny.tokenizer(), batch_size
        self.requests, self.starts, self.ending = [], 0, ending or self.tokenizer.eos_token
        self._pending, self._order, self._mark = [], random.Random(shuffle_seed), reply_mark

    def start(self):
        self.starts += 1

    def submit(self, request):
        self.requests.append(request)
        self._pending.append((request, Future()))
        return self._pending[-1][1]

    def work(self):
        if not self._pending:
            return False
        request, future = self._pending.pop(self._order.randrange(len(self._pending)))
        prompt, _, prefix = self.tokenizer.decode(request.ids).rpartition(self._mark)
        try:
            text = self.script(prompt, prefix, random.Random(request.seed))
        except Exception as error:
            future.set_exception(error)
            return True
        ids = self.tokenizer.encode(text + self.ending, add_special_tokens=False)[: request.max_tokens]
        stop = next((place for place, token in enumerate(ids, 1) if token in request.sampling.stop_ids), None)
        future.set_result(Completion.of(request, ids[:stop], truncated=stop is None))
        return True

    def close(self):
        self._pending.clear()

    def prompts(self):
        return [self.tokenizer.decode(request.ids) for request in self.requests]


def builder(model_dir, engine=None, **kwargs):
    engine = engine or ScriptedEngine()
    kwargs.setdefault("processing_class", engine.tokenizer)
    return SearchDatasetBuilder(model_dir, engine, **kwargs)
