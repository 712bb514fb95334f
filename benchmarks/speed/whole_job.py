"""Solutions a minute and tokens a second of a whole `trl-search build`, and of datatrove on the same server."""

import argparse
import json
import math
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from urllib.request import urlopen

from benchmarks.serving import vllm_counts, vllm_server
from trl_search.problems.config import ProblemConfig
from trl_search.problems.reader import ProblemReader
from trl_search.problems.sources.rows import open_rows

CAP = 8


def sample_with_datatrove(url: str, folder: str, args) -> None:
    """The other job: sample, check, and keep the distinct ones. It gets our reader, prompt and checker."""
    from datatrove.data import Document
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.inference.run_inference import InferenceConfig, InferenceRunner
    from datatrove.pipeline.writers import JsonlWriter
    from tokenizers import Tokenizer

    from trl_search import check_answer
    from trl_search.search.tree import Rollout, Step, Tree, Verdict

    async def rollout(document, generate):
        body = {"messages": [{"role": "user", "content": document.text}], "max_tokens": args.length}
        result = await generate(body | {"temperature": args.temperature})
        right = check_answer(result.text, document.metadata["answer"], question=document.text)
        return result.text if right and result.finish_reason == "stop" else ""

    problems = ProblemReader(args.share, ProblemConfig())
    documents = [
        Document(each.text, each.id, metadata={"answer": each.answer}) for each in problems if not each.skipped
    ]
    config = InferenceConfig("endpoint", args.model, endpoint_url=url, rollouts_per_document=args.samples)
    runner = InferenceRunner(rollout, config, JsonlWriter(folder, compression=None))
    LocalPipelineExecutor([documents, runner], logging_dir=f"{folder}/logs").run()

    tokenizer, trees = Tokenizer.from_pretrained(args.model), []
    for line in Path(folder, "00000.jsonl").read_text().splitlines():
        trees.append(tree := Tree())
        for number, text in enumerate(filter(None, json.loads(line)["metadata"]["rollout_results"])):
            tree.add(Rollout(number, None, 0, [Step(text, tokenizer.encode(text).ids)], Verdict.RIGHT))
    Path(folder, "counts.json").write_text(json.dumps([len(tree.solutions[:CAP]) for tree in trees]))


def datatrove(url: str, folder: str, args) -> tuple[int, int]:
    job = get_context("spawn").Process(target=sample_with_datatrove, args=(url, folder, args))
    job.start()
    job.join()
    counts = json.loads(Path(folder, "counts.json").read_text())
    return sum(counts), sum(map(bool, counts))


def build(url: str, folder: str, args, entry: str) -> tuple[int, int]:
    strategy, temperature, length, rollouts = entry.split(":")
    options = {"model_name_or_path": args.model, "dataset_name": args.share}
    options |= {"output_dir": folder, "vllm_server_base_url": url, "max_solutions": CAP, "max_pairs": 0}
    options |= {"strategy": strategy, "temperature": temperature, "max_completion_length": length}
    flags = [f"--{name}={value}" for name, value in (options | {"max_rollouts": rollouts}).items()]
    subprocess.run([sys.executable, "-m", "trl_search", "build", *flags], check=True, stdout=subprocess.DEVNULL)
    stats = json.loads(Path(folder, "stats.json").read_text())
    return stats["rows"]["sft"], stats["solved"]


def served(url: str) -> Counter:
    names = {"tokens": "generation_tokens_total", "steps": "iteration_tokens_total_count"}
    return Counter({key: sum(vllm_counts(url, name)) for key, name in names.items()})


def watch(url: str, job: Future) -> float:
    """Seconds from the server's first token for the job to its last."""
    changes, tokens = [], served(url)["tokens"]
    while not job.done():
        wait([job], timeout=0.5)
        if tokens != (tokens := served(url)["tokens"]):
            changes.append(time.perf_counter())
    return changes[-1] - changes[0]


def timed(entry: str, rows: list[dict], url: str, args) -> Counter:
    urlopen(f"{url}/reset_prefix_cache", b"").close()
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as thread:
        args.share, output = f"{folder}/problems.json", f"{folder}/output"
        Path(args.share).write_text(json.dumps(rows))
        before, started = served(url), time.perf_counter()
        job = thread.submit(datatrove if entry == "datatrove" else partial(build, entry=entry), url, output, args)
        serving = watch(url, job)
        seconds, (distinct, solved) = time.perf_counter() - started, job.result()
        return served(url) - before + Counter(distinct=distinct, solved=solved, seconds=seconds, serving=serving)


def show(title: str, results: dict[str, Counter]) -> None:
    def rate(result: Counter, amount: str, time: str, scale: int = 1) -> str:
        ours, theirs = (scale * each[amount] / each[time] for each in (result, results["datatrove"]))
        return f"{ours:,.1f} ({ours / theirs if theirs else math.nan:.2f}x)"

    for entry, result in results.items():
        print(
            f"== {title}, {entry}: {result['distinct']} distinct solutions of {result['solved']} problems in "
            f"{result['tokens']:,.0f} tokens and {result['seconds']:.0f} s",
            f"solutions a minute: {rate(result, 'distinct', 'seconds', 60)}",
            f"tokens a second: {rate(result, 'tokens', 'seconds')}",
            f"the same from the first token to the last: {rate(result, 'tokens', 'serving')}",
            f"tokens in a step of the server: {rate(result, 'tokens', 'steps')}",
            sep="\n   ",
            flush=True,
        )


def main():
    from benchmarks.hardware import SERVING

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems")
    parser.add_argument("builds", nargs="+", help="STRATEGY:TEMPERATURE:LENGTH:ROLLOUTS")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--max_problems", type=int, default=48, help="In a round.")
    parser.add_argument("--rounds", type=int, default=2, help="Each has other problems, and reverses the jobs' order.")
    parser.add_argument("--samples", type=int, default=8, help="This and the next two are datatrove's.")
    parser.add_argument("--temperature", type=float, default=0.45)
    parser.add_argument("--length", type=int, default=224)
    parser.add_argument("--eager", action="store_true")
    args = parser.parse_args()
    flags = ["--max-model-len", "1024", "--max-num-seqs", "256", "--generation-config", "vllm", *SERVING]
    flags += ["--block-size", "32"]  # On a CPU the default is 128, and shorter prompts would never be cached.
    rows = list(open_rows(args.problems).items)
    random.Random(0).shuffle(rows)
    totals = {entry: Counter() for entry in ("datatrove", *args.builds)}
    with vllm_server(args.model, *flags, *["--enforce-eager"] * args.eager, VLLM_SERVER_DEV_MODE="1") as url:
        for number in range(args.rounds):
            share = rows[number * args.max_problems :][: args.max_problems]
            results = {entry: timed(entry, share, url, args) for entry in list(totals)[:: (-1) ** number]}
            show(f"Round {number + 1}", results)
            totals = {entry: total + results[entry] for entry, total in totals.items()}
    show("In all", totals)


if __name__ == "__main__":
    main()
