"""One iteration of `AdaSTaRTrainer`, against the usual loop: `model.generate`, a check, and a new `SFTTrainer`."""

import argparse
import random
import tempfile
import time

import numpy as np
from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import SFTConfig, SFTTrainer

from benchmarks.hardware import DEVICE, DTYPE, TRAINING
from benchmarks.speed.generate import generate
from trl_search import AdaSTaRConfig, AdaSTaRTrainer, check_answer
from trl_search.search.queue import ProblemQueue


def usual_iteration(model, tokenizer, problems, args, training):
    """Tries the problems in the trainer's order, retries failures once, and stops when it has enough."""
    waiting, rows, tokens = [(problem, 1) for problem in problems], [], 0
    while waiting and len(rows) < args.examples:
        batch, waiting = waiting[: args.generate_batch_size], waiting[args.generate_batch_size :]
        prompts = [
            tokenizer.apply_chat_template(problem.messages, add_generation_prompt=True)["input_ids"]
            for problem, _ in batch
        ]
        outputs = generate(model, tokenizer, prompts, args.max_completion_length, args.temperature, top_p=0.9)
        tokens += sum(map(len, outputs))
        for (problem, tries), ids in zip(batch, outputs, strict=True):
            text = tokenizer.decode(ids, skip_special_tokens=True)
            if ids[-1] == tokenizer.eos_token_id and check_answer(text, problem.answer, question=problem.text):
                rows.append({"prompt": problem.messages, "completion": [{"role": "assistant", "content": text}]})
            elif tries == 1:
                waiting.insert(0, (problem, 2))
    SFTTrainer(model, SFTConfig(**training), train_dataset=Dataset.from_list(rows[: args.examples])).train()
    return tokens


def queue_seconds(problems=1_000_000, tried=5000):
    queue = ProblemQueue(np.random.default_rng(0).permutation(problems))
    win_rates = {int(problem): random.choice([0, 0.5, 1]) for problem in queue.order[:tried]}
    started = time.perf_counter()
    queue.update(1, win_rates)
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--examples", type=int, default=24)
    parser.add_argument("--generate_batch_size", type=int, default=16, help="The best in `default_engine`.")
    parser.add_argument("--max_completion_length", type=int, default=320)
    parser.add_argument("--temperature", type=float, default=0.8)
    args = parser.parse_args()

    def load():
        return AutoModelForCausalLM.from_pretrained(args.model, dtype=DTYPE, device_map=DEVICE)

    with tempfile.TemporaryDirectory() as folder:
        training = {"output_dir": folder, "max_steps": args.examples // 4, "per_device_train_batch_size": 4}
        training |= TRAINING | {"gradient_checkpointing": False, "pad_to_multiple_of": None}
        training |= {"save_strategy": "no", "report_to": [], "disable_tqdm": True}
        sampling = {"temperature": args.temperature, "max_completion_length": args.max_completion_length}
        model, started = load(), time.perf_counter()
        trainer = AdaSTaRTrainer(
            model, AdaSTaRConfig(**training, **sampling, num_completions_to_print=0), train_dataset=args.problems
        )
        problems = [trainer.problems[index] for index in trainer.adastar.queue.order[:5000]]
        trainer.train()
        ours, metrics = time.perf_counter() - started, trainer.adastar.metrics

        model, tokenizer, started = load(), AutoTokenizer.from_pretrained(args.model), time.perf_counter()
        tokens = usual_iteration(model, tokenizer, problems, args, training)
        usual = time.perf_counter() - started
    surplus = metrics["surplus_tokens"] / metrics["generated_tokens"]
    print(f"AdaSTaRTrainer: {ours:.0f} s, {metrics['generated_tokens']:,} tokens, {surplus:.1%} of them surplus")
    print(f"Usual loop: {usual:.0f} s, {tokens:,} tokens. Ratio: {usual / ours:.2f}x")
    print(f"Queue of a million problems: {1000 * (seconds := queue_seconds()):.0f} ms, {seconds / ours:.3%} of it")


if __name__ == "__main__":
    main()
