"""What a build costs with an engine that answers at once: rollouts a second on one core, and peak memory."""

import argparse
import os
import random
import resource
import tempfile
import time
from concurrent.futures import Future

from trl_search import SearchConfig, SearchDatasetBuilder
from trl_search.engines.base import Completion, Engine

ANSWERS = (12, 30, 45)
WORDS = [
    "add",
    "the",
    "first",
    "second",
    "basket",
    "total",
    "we",
    "get",
    "so",
    "then",
    "each",
    "of",
    "apples",
    "share",
    "remaining",
    "count",
    "next",
    "take",
    "from",
]


class InstantEngine(Engine):
    """Continues any request with one of many made-up solutions, a third of them right."""

    batch_size = 256

    def __init__(self, tokenizer, paragraphs):
        rng = random.Random(0)

        def paragraph():
            a, b = rng.randrange(100), rng.randrange(100)
            return f"{' '.join(rng.choices(WORDS, k=16)).capitalize()}: {a} + {b} = {a + b}.\n\n"

        endings = (r"The answer is \boxed{{{}}}.", "So there are {} apples in the basket.", "Answer: {} apples")
        texts = [
            "".join(paragraph() for _ in range(paragraphs)) + rng.choice(endings).format(rng.choice(ANSWERS))
            for _ in range(max(64, 10_000 // paragraphs))
        ]
        self.solutions = [[*ids, tokenizer.eos_token_id] for ids in tokenizer(texts, verbose=False)["input_ids"]]

    def submit(self, request):
        future = Future()
        future.set_result(
            Completion.of(request, self.solutions[request.seed % len(self.solutions)][-request.max_tokens :], False)
        )
        return future


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=1000)
    parser.add_argument("--max_rollouts", type=int, default=33)
    parser.add_argument("--paragraphs", type=int, default=6, help="In a rollout; each has about 30 tokens.")
    args = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

    from transformers import AutoTokenizer

    import trl_search.builder.builder  # noqa: F401  (Imports are not what is timed.)

    model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    builder = SearchDatasetBuilder(model, InstantEngine(AutoTokenizer.from_pretrained(model), args.paragraphs))
    builder.source.context_length = None

    def problems():
        for n in range(args.problems):
            yield {
                "question": f"Basket {n} holds some apples, and 7 are eaten. How many are left?",
                "answer": ANSWERS[n % 3],
            }

    with tempfile.TemporaryDirectory() as folder:
        config = SearchConfig(folder, max_rollouts=args.max_rollouts, max_completion_length=70 * args.paragraphs)
        started = time.perf_counter()
        stats = builder.build(problems(), config).stats
        seconds = time.perf_counter() - started
    print(
        f"{args.problems:,} problems, {stats['rollouts']:,} rollouts of "
        f"{stats['generated_tokens'] // stats['rollouts']} tokens in {seconds:.1f} s: "
        f"{stats['rollouts'] / seconds:,.0f} rollouts/s from reading to export, "
        f"{stats['rollouts'] / stats['seconds']:,.0f} while searching; "
        f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB"
    )


if __name__ == "__main__":
    main()
