"""What `trl-search grpo` makes of its data and rewards."""

import pytest
from datasets import Dataset

from trl_search.cli import main
from trl_search.problems.config import INSTRUCTION
from trl_search.trainers.grpo.trainer import SearchGRPOTrainer


@pytest.fixture
def trainer_of(model_dir, tmp_path, monkeypatch):
    def make(dataset, *flags):
        made = []
        monkeypatch.setattr(SearchGRPOTrainer, "train", lambda self, **_: made.append(self))
        usual = ["--model_name_or_path", model_dir, "--output_dir", str(tmp_path / "out"), "--report_to", "none"]
        main(["grpo", *usual, "--dataset_name", str(dataset), *flags])
        return made[0]

    return make


def test_a_file_is_read_as_a_search_reads_it(trainer_of, tmp_path):
    (tmp_path / "sheet.csv").write_text("Prompt;Answer\r\nHalf of 1?;0,5\r\nHalf of 3?;1,5\r\n", encoding="utf-8-sig")
    trainer = trainer_of(tmp_path / "sheet.csv")
    assert trainer.train_dataset[0]["prompt"] == [{"role": "user", "content": f"Half of 1?\n\n{INSTRUCTION}"}]
    assert list(trainer.train_dataset["answer"]) == ["0.5", "1.5"] and trainer.reward_func_names == ["answer_reward"]


def test_a_dataset_of_prompts_and_trls_named_rewards_are_as_in_trl(trainer_of, tmp_path):
    Dataset.from_list(rows := [{"prompt": "Half of 1 is", "solution": "0.5"}]).to_parquet(
        tmp_path / "data/train.parquet"
    )
    trainer = trainer_of(tmp_path / "data", "--reward_funcs", "think_format_reward", "get_soft_overlong_punishment")
    assert trainer.train_dataset.to_list() == rows
    assert trainer.reward_func_names[0] == "think_format_reward" and len(trainer.reward_funcs) == 2
