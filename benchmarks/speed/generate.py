"""`model.generate` as a careful user calls it: the baseline of several benchmarks."""

import torch


def generate(model, tokenizer, prompts, max_new_tokens, temperature, top_p=1.0, **kwargs) -> list[list[int]]:
    """One left-padded batch. Returns each row's new ids, up to and with the token that ended it."""
    batch = tokenizer.pad({"input_ids": prompts}, padding_side="left", return_tensors="pt").to(model.device)
    with torch.inference_mode():
        output = model.generate(
            **batch,
            max_new_tokens=max_new_tokens,
            do_sample=True,
            temperature=temperature,
            top_p=top_p,
            top_k=0,
            use_cache=True,
            **kwargs,
        )
    rows = output[:, batch["input_ids"].shape[1] :].tolist()
    return [row[: row.index(tokenizer.eos_token_id) + 1] if tokenizer.eos_token_id in row else row for row in rows]
