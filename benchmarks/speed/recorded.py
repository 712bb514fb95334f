"""A real search whose requests are kept, so that an alternative can be given the same ones."""

import argparse
import tempfile
import time

from trl_search import SearchConfig, SearchDatasetBuilder
from trl_search.engines.base import Engine, Request


class Recorder(Engine):
    def __init__(self, engine: Engine):
        self.engine, self.batch_size, self.context_length = engine, engine.batch_size, engine.context_length
        self.requests: list[Request] = []

    def start(self):
        self.engine.start()
        self.started = time.perf_counter()

    def submit(self, request):
        self.requests.append(request)
        return self.engine.submit(request)

    def work(self):
        return self.engine.work()

    def close(self):
        self.seconds = time.perf_counter() - self.started
        self.engine.close()


def search_arguments(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("problems", help="A file, a folder or a Hub id.")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--max_problems", type=int, default=48)
    parser.add_argument("--max_rollouts", type=int, default=7)
    parser.add_argument("--max_completion_length", type=int, default=512)
    parser.add_argument("--temperature", type=float, default=0.8)
    return parser


def recorded_search(engine: Engine, args: argparse.Namespace) -> tuple[list[Request], float]:
    """The requests of a FastMCTS search, and its tokens a second from the first request to the last result."""
    recorder = Recorder(engine)
    names = ("max_problems", "max_rollouts", "max_completion_length", "temperature")
    with tempfile.TemporaryDirectory() as folder:
        config = SearchConfig(folder, **{name: getattr(args, name) for name in names})
        tokens = SearchDatasetBuilder(args.model, recorder).build(args.problems, config).stats["generated_tokens"]
    print(f"The search made {len(recorder.requests)} requests and generated {tokens:,} tokens.")
    return recorder.requests, tokens / recorder.seconds
