"""Fill a folder with the pools of the clock task, and with a model that is trained until its rate has decayed."""

import argparse
import json
import random
import re
from collections.abc import Iterable, Iterator
from itertools import chain, count, islice
from pathlib import Path

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast, get_wsd_schedule

from benchmarks.hardware import DEVICE, autocast
from benchmarks.learning.clock.task import POOLS, WORDS, Walk

SIZES = {"train": 8_000, "tune": 500, "test": 500}
BATCH = 64
TEMPLATE = "{% for m in messages %}{{ m.content }}{{ '?' if m.role == 'user' else eos_token }}{% endfor %}"


def make_tokenizer() -> PreTrainedTokenizerFast:
    words = ["<pad>", "<end>", "<unknown>", *WORDS]
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "<unknown>"))
    longest_first = "|".join(map(re.escape, sorted(WORDS, key=len, reverse=True)))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(longest_first), "isolated")
    tokenizer.decoder = decoders.Fuse()
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", eos_token="<end>", chat_template=TEMPLATE
    )


def write_pools(folder: Path, walks: Iterator[Walk]) -> None:
    for pool, (lowest, highest) in POOLS.items():
        for part, size in SIZES.items():
            chosen = islice((walk for walk in walks if lowest <= walk.pass_rate <= highest), size)
            write_problems(folder / f"{pool}-{part}.jsonl", chosen)


def write_problems(path: Path, walks: Iterable[Walk]) -> None:
    path.write_text("".join(json.dumps({"problem": walk.question, "answer": walk.answer}) + "\n" for walk in walks))


def new_walks(rng: random.Random) -> Iterator[Walk]:
    """None comes twice, so no pool shares a problem with another, or with the corpus."""
    seen = set()
    for walk in (Walk.draw(rng) for _ in count()):
        if walk not in seen:
            seen.add(walk)
            yield walk


def pretrain(tokenizer, texts: Iterator[str], args) -> LlamaForCausalLM:
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=args.width,
        intermediate_size=3 * args.width,
        num_hidden_layers=args.layers,
        num_attention_heads=args.width // 16,
        max_position_embeddings=128,
        pad_token_id=tokenizer.pad_token_id,
        eos_token_id=tokenizer.eos_token_id,
        bos_token_id=None,
    )
    model = LlamaForCausalLM(config).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), args.rate, betas=(0.9, 0.98), weight_decay=0.1, fused=True)
    schedule = get_wsd_schedule(optimizer, 50, args.steps // 2, args.steps, decay_type="linear")
    for step, ids in zip(range(1, args.steps + 1), batches(tokenizer, texts), strict=False):
        is_question = ids == tokenizer.convert_tokens_to_ids("?")
        in_solution = (is_question.cumsum(1) > is_question) & (ids != tokenizer.pad_token_id)
        with autocast():
            loss = model(ids, labels=ids.where(in_solution, -100), use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        if step % 200 == 0:
            print(f"Step {step}: loss {loss:.3f}", flush=True)
    return model


def batches(tokenizer, texts: Iterator[str]) -> Iterator[torch.Tensor]:
    while True:
        yield tokenizer(list(islice(texts, BATCH)), padding=True, return_tensors="pt")["input_ids"].to(DEVICE)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--width", type=int, default=64)
    parser.add_argument("--layers", type=int, default=2)
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--rate", type=float, default=5e-3)
    args = parser.parse_args()
    torch.manual_seed(0)
    rng, tokenizer = random.Random(0), make_tokenizer()
    walks = new_walks(rng)
    args.folder.mkdir(parents=True, exist_ok=True)
    write_pools(args.folder, walks)
    # Single moves come first. From whole walks alone, the model takes far longer to find out how to add.
    corpus = chain((Walk.draw(rng, range(1, 2)) for _ in range(args.steps // 4 * BATCH)), walks)
    model = pretrain(tokenizer, (f"{walk.question}?{walk.corpus_solution(rng)}<end>" for walk in corpus), args)
    model.save_pretrained(args.folder / "model")
    tokenizer.save_pretrained(args.folder / "model")
    print(f"Wrote a model of {model.num_parameters():,} parameters and its pools to {args.folder}.")


if __name__ == "__main__":
    main()
