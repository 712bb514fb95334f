"""A task and a model small enough for many seeds: add up five numbers, two at a time, in any order.

Run it to train the model until it solves about a third, and to write problems beside it. Every step can be checked.
"""

import argparse
import json
import random
import re
from itertools import combinations
from pathlib import Path

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from benchmarks.hardware import DEVICE, autocast
from trl_search import EngineConfig

TERMS, NUMBERS = 5, range(12, 48)
SIZES = {"tune": 1_000, "search": 12_000, "test": 1_000}
"""No set of numbers is in two of these, or in one of them and the pretraining data."""
OPTIONS = {"instruction": "", "max_completion_length": 56}
ENGINE = EngineConfig(max_batch_size=256)
TEMPLATE = "{% for m in messages %}{{ m.content }}{{ '?' if m.role == 'user' else eos_token }}{% endfor %}"


def split_lines(text: str) -> list[str]:
    return text.splitlines(keepends=True) or [text]


def write_solution(terms: list[int], rng: random.Random) -> str:
    total, *rest = rng.sample(terms, len(terms))
    return "".join(f"{total}+{term}={(total := total + term)}\n" for term in rest) + f"#### {total}"


def is_sound(problem: str, solution: str) -> bool:
    """Whether every step is true and follows from the one before, and every term is used once."""
    *lines, last = solution.split("\n")
    steps = [re.fullmatch(r"(\d+)\+(\d+)=(\d+)", line) for line in lines]
    if not steps or not all(steps):
        return False
    used = [int(steps[0][1])]
    for step in steps:
        total, term, result = map(int, step.groups())
        if total != sum(used) or total + term != result:
            return False
        used.append(term)
    return sorted(used) == sorted(map(int, problem.split("+"))) and last == f"#### {sum(used)}"


def make_tokenizer() -> PreTrainedTokenizerFast:
    words = ["<pad>", "<end>", "<unknown>", "+", "=", "?", "\n", "#### ", *map(str, range(10))]
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "<unknown>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r"#### |\d|\D"), "isolated")
    tokenizer.decoder = decoders.Fuse()
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", eos_token="<end>", chat_template=TEMPLATE
    )


def pretrain(tokenizer, problems: list[list[int]], rng: random.Random, args) -> LlamaForCausalLM:
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=args.width,
        intermediate_size=2 * args.width,
        num_hidden_layers=args.layers,
        num_attention_heads=args.width // 32,
        max_position_embeddings=128,
        pad_token_id=tokenizer.pad_token_id,
        eos_token_id=tokenizer.eos_token_id,
        bos_token_id=None,
    )
    model = LlamaForCausalLM(config).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, betas=(0.9, 0.98), fused=True)

    def batch(size):
        drawn = [rng.sample(terms, TERMS) for terms in rng.sample(problems, size)]
        texts = [f"{'+'.join(map(str, terms))}?{write_solution(terms, rng)}<end>" for terms in drawn]
        return drawn, tokenizer(texts, padding=True, return_tensors="pt")["input_ids"].to(DEVICE)

    def greedy_accuracy():
        drawn, ids = batch(256)
        prompts = ids[:, : 3 * TERMS]
        outputs = model.generate(prompts, attention_mask=torch.ones_like(prompts), max_length=ids.shape[1])
        texts = tokenizer.batch_decode(outputs, skip_special_tokens=True)
        return sum(text.endswith(f"#### {sum(terms)}") for terms, text in zip(drawn, texts, strict=True)) / len(drawn)

    step = accuracy = 0
    while accuracy < 1 / 3:
        step += 1
        _, ids = batch(32)
        labels = ids.masked_fill(ids == tokenizer.pad_token_id, -100)
        labels[:, : 3 * TERMS] = -100
        optimizer.param_groups[0]["lr"] = 1e-3 * min(1, step / 50)
        with autocast():
            loss = model(ids, labels=labels, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if step % 25 == 0 and loss < 0.25:
            accuracy = greedy_accuracy()
            print(f"Step {step}: loss {loss:.3f}, greedy accuracy {accuracy:.0%}", flush=True)
    return model


def write_problems(path: Path, problems: list[list[int]]) -> None:
    rows = ({"problem": "+".join(map(str, terms)), "answer": str(sum(terms))} for terms in problems)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--width", type=int, default=224)
    parser.add_argument("--layers", type=int, default=4)
    args = parser.parse_args()
    torch.manual_seed(0)
    rng, tokenizer = random.Random(0), make_tokenizer()
    problems = [rng.sample(terms, TERMS) for terms in combinations(NUMBERS, TERMS)]
    rng.shuffle(problems)
    args.folder.mkdir(parents=True, exist_ok=True)
    for name, size in SIZES.items():
        write_problems(args.folder / f"{name}.jsonl", problems[-size:])
        del problems[-size:]
    draw = random.Random(1).sample  # Every third of these is longer than any that the model sees.
    write_problems(args.folder / "mixed.jsonl", [draw(NUMBERS, TERMS + (index % 3 == 2)) for index in range(1000)])
    model = pretrain(tokenizer, problems, rng, args)
    print(f"{model.num_parameters():,} parameters")
    model.save_pretrained(args.folder / "model")
    tokenizer.save_pretrained(args.folder / "model")


if __name__ == "__main__":
    main()
