import pytest
import torch

from tests import tiny
from trl_search.problems.config import INSTRUCTION


@pytest.fixture(scope="session")
def model_dir(tmp_path_factory):
    """It answers 3 to everything, and one time in three 7. So where 7 is right, it can learn from its own search."""
    model, tokenizer = tiny.model(initializer_range=0.02), tiny.tokenizer()
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for step in range(60):
        question = [{"role": "user", "content": f"What is {step**2}?\n\n{INSTRUCTION}"}]
        prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True)["input_ids"]
        ids = torch.tensor([prompt + tokenizer.encode(f"\\boxed{{{answer}}}<|im_end|>") for answer in (3, 3, 7)])
        labels = ids.masked_fill(torch.arange(ids.shape[1]) < len(prompt), -100)
        model(ids, labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return tiny.save(tmp_path_factory.mktemp("wavering"), model, tokenizer)
