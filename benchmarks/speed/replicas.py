"""Tokens a second of a tree search on several stand-in servers of fixed speed, against one."""

import argparse
import asyncio
import random
import tempfile
from collections import defaultdict
from multiprocessing import Pipe, get_context

from aiohttp import web
from transformers import AutoTokenizer

from benchmarks.speed.recorded import Recorder
from trl_search import EngineConfig, SearchConfig, SearchDatasetBuilder
from trl_search.background import BackgroundLoop
from trl_search.engines.client import allowed_connections
from trl_search.engines.model import ModelSource
from trl_search.engines.server import OPEN_REQUESTS, ServerEngine


async def start_stand_in(tokenizer, args, served_by: dict[str, set]) -> str:
    """It works on `args.slots` requests at once, each at `args.speed` tokens a second, and queues the rest."""
    slots, step = asyncio.Semaphore(args.slots), tokenizer.encode("Take {} and go on with what is left of it.\n\n")

    async def models(request):
        return web.json_response({"data": [{"id": args.model}]})

    async def tokenize(request):
        return web.json_response({"tokens": tokenizer.encode((await request.json())["prompt"])})

    async def complete(request):
        body = await request.json()
        rng, problem = random.Random(body["seed"]), tokenizer.decode(body["prompt"]).split("Problem ")[1].split(".")[0]
        served_by[problem].add(request.host)
        ids = [token for _ in range(rng.randint(2, 10)) for token in (rng.randrange(1000, 2000), *step)]
        ids += tokenizer.encode(f"The answer is \\boxed{{{rng.randrange(3)}}}.")
        async with slots:
            await asyncio.sleep(len(ids) / args.speed)
        return web.json_response({"choices": [{"token_ids": ids, "finish_reason": "stop"}]})

    app = web.Application()
    app.add_routes([web.get("/v1/models", models), web.post("/tokenize", tokenize)])
    app.add_routes([web.post("/v1/completions", complete)])
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    return f"http://127.0.0.1:{runner.addresses[0][1]}"


def run_stand_ins(servers: int, args, pipe) -> None:
    """In a process of their own, as servers are. It sends their addresses, and later how many problems stayed."""
    tokenizer, served_by = AutoTokenizer.from_pretrained(args.model), defaultdict(set)
    allowed_connections(servers * OPEN_REQUESTS)
    loop = BackgroundLoop()
    pipe.send([loop.submit(start_stand_in(tokenizer, args, served_by)).result() for _ in range(servers)])
    pipe.recv()
    pipe.send(sum(len(hosts) == 1 for hosts in served_by.values()))


def tokens_a_second(servers: int, args) -> float:
    rows = [{"question": f"Problem {number}. Guess.", "answer": 1} for number in range(servers * args.problems)]
    pipe, their_end = Pipe()
    get_context("spawn").Process(target=run_stand_ins, args=(servers, args, their_end), daemon=True).start()
    config = EngineConfig(vllm_server_base_url=pipe.recv(), max_batch_size=args.max_batch_size)
    engine = Recorder(ServerEngine(ModelSource(args.model, config)))
    with tempfile.TemporaryDirectory() as folder:
        stats = SearchDatasetBuilder(args.model, engine).build(rows, SearchConfig(folder, max_rollouts=7)).stats
    pipe.send("How many?")
    rate = stats["generated_tokens"] / engine.seconds
    print(
        f"{servers} x: {stats['rollouts']:,} rollouts in {engine.seconds:.1f} s, {rate:,.0f} tokens a second, "
        f"{rate / (servers * args.slots * args.speed):.1%} of the servers' capacity; "
        f"{pipe.recv()} of {len(rows)} problems stayed on one server."
    )
    return rate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="Only its tokenizer is used.")
    parser.add_argument("--servers", type=int, default=8)
    parser.add_argument("--problems", type=int, default=100, help="For each server.")
    parser.add_argument("--slots", type=int, default=16)
    parser.add_argument("--speed", type=float, default=200)
    parser.add_argument("--max_batch_size", type=int)
    args = parser.parse_args()
    one, several = tokens_a_second(1, args), tokens_a_second(args.servers, args)
    print(f"{args.servers} servers give {several / one:.2f} times one.")


if __name__ == "__main__":
    main()
