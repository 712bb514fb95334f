"""What a build costs with an engine that answers at once: rollouts a second on one core, and peak memory."""

import argparse
import os
import random
import resource
import tempfile
import time
from concurrent.futures import Future
from functools import partial

import numpy as np
from PIL import Image

from trl_search import DifficultyConfig, SearchConfig, SearchDatasetBuilder
from trl_search.engines.base import Completion, Engine

ANSWERS = (12, 30, 45)
WORDS = "add the first second basket total we get so then each of apples share remaining count next take from".split()


class InstantEngine(Engine):
    """Continues any request with one of many made-up solutions, a third of them right."""

    batch_size = 256
    takes_tensors = False  # As vLLM.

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

    def start(self):
        self.started = time.perf_counter()

    def close(self):
        self.closed = time.perf_counter()

    def submit(self, request):
        future = Future()
        ids = self.solutions[request.seed % len(self.solutions)][-request.max_tokens :]
        future.set_result(Completion.of(request, np.array(ids).tolist(), False))  # Ints of its own, as from a model.
        return future


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=1000)
    parser.add_argument("--max_rollouts", type=int, default=33)
    parser.add_argument("--paragraphs", type=int, default=6, help="In a rollout; each has about 30 tokens.")
    parser.add_argument("--images", action="store_true", help="Give each problem an image of its own, and filter.")
    parser.add_argument("--strategy", default=SearchConfig.strategy)
    parser.add_argument("--resume", action="store_true", help="Then run it again.")
    parser.add_argument("--output_dir", help="Keep the run there.")
    args = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

    from transformers import AutoProcessor

    import trl_search.builder.builder  # noqa: F401  (Imports are not what is timed.)

    model = "HuggingFaceTB/SmolVLM-256M-Instruct" if args.images else "HuggingFaceTB/SmolLM2-135M-Instruct"
    processor = AutoProcessor.from_pretrained(model, do_image_splitting=False)
    engine = InstantEngine(getattr(processor, "tokenizer", processor), args.paragraphs)
    builder = SearchDatasetBuilder(model, engine, processing_class=processor)
    builder.source.context_length = None

    def problems():
        for n in range(args.problems):
            question = f"Basket {n} holds some apples, and 7 are eaten. How many are left?"
            image = {"image": Image.frombytes("RGB", (200, 200), random.randbytes(120_000))} if args.images else {}
            yield {"question": question, "answer": ANSWERS[n % 3], **image}

    with tempfile.TemporaryDirectory() as folder:
        options = {"output_dir": args.output_dir or folder, "max_completion_length": 70 * args.paragraphs}
        if args.images:
            run = partial(builder.filter, config=DifficultyConfig(**options))
        else:
            config = SearchConfig(strategy=args.strategy, max_rollouts=args.max_rollouts, **options)
            run = partial(builder.build, config=config)
        started = time.perf_counter()
        stats = run(problems()).stats
        ended = time.perf_counter()
        print(
            f"{args.problems:,} problems, {stats['rollouts']:,} rollouts of "
            f"{stats['generated_tokens'] // stats['rollouts']} tokens, {stats['rollouts'] / (ended - started):,.0f} a "
            f"second. Start-up {engine.started - started:.1f} s, search {engine.closed - engine.started:.1f} s, "
            f"export and report {ended - engine.closed:.1f} s.",
            flush=True,
        )
        if args.resume:
            run(problems())
            print(f"Resuming, up to the export: {engine.closed - ended:.1f} s.")
    print(f"Peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MiB.")


if __name__ == "__main__":
    main()
