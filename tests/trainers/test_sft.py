import pytest
import torch
from datasets import IterableDataset
from trl import SFTConfig, SFTTrainer

from tests import tiny
from tests.fakes import builder, problems
from trl_search import SearchConfig
from trl_search.trainers.lengths import DefaultLength
from trl_search.trainers.sft import PackedSFTTrainer


@pytest.mark.parametrize(("architecture", "loss_type"), [("llama", "nll"), ("llama", "dft"), ("mixtral", "nll")])
def test_it_runs_fewer_tokens_than_trl_to_the_same_weights_and_metrics(architecture, loss_type, model_dir, tmp_path):
    rows = builder(model_dir).build(problems(2), SearchConfig(tmp_path / "data", max_rollouts=9)).sft
    options = tiny.QUIET | {"max_steps": 2, "optim": "sgd", "learning_rate": 0.1, "logging_steps": 1}
    options |= {"per_device_train_batch_size": 3, "gradient_accumulation_steps": 2, "loss_type": loss_type}

    def train(kind):
        model, tokens = tiny.model(architecture), []
        trainer = kind(model, SFTConfig(tmp_path, **options), None, rows, processing_class=tiny.tokenizer())
        model.get_input_embeddings().register_forward_hook(lambda _, ids, output: tokens.append(ids[0].numel()))
        trainer.train()
        return model.state_dict(), trainer.state.log_history[:2], tokens[-1]

    ours, theirs = train(PackedSFTTrainer), train(SFTTrainer)
    torch.testing.assert_close(ours[0], theirs[0], atol=1e-5, rtol=1e-4)
    assert ours[1] == [pytest.approx(entry, rel=1e-3) for entry in theirs[1]] and ours[2] < theirs[2]


def test_a_stream_that_declares_no_columns_keeps_a_runs_long_solution(tmp_path):
    rows = IterableDataset.from_generator(lambda: [{"prompt": "1", "completion": "7" * 1200, "problem_id": "0" * 16}])
    config = SFTConfig(tmp_path, max_steps=1, max_length=DefaultLength(1024), **tiny.QUIET)
    trainer = PackedSFTTrainer(tiny.model(), config, None, rows, processing_class=tiny.tokenizer())
    assert len(next(iter(trainer.train_dataset))["input_ids"]) == 1200 + 2
