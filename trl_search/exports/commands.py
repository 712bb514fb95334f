"""The commands that train on a run, for its summary and its card."""

from typing import Any


def training_commands(model: str, dataset: str, stats: dict[str, Any]) -> list[list[str]]:
    def command(program: str, stage: str, model: str, config: str, *flags: str) -> list[str]:
        data = ["--dataset_name", dataset, "--dataset_config", config]
        return [program, stage, "--model_name_or_path", model, *data, *flags, "--output_dir", f"{stage}-model"]

    rows, commands = stats["rows"], []
    # With room for a template's closing tokens, and for a tokenizer that needs more of them.
    length = ("--max_length", str((stats.get("longest_row_tokens", 0) * 5 // 4 // 256 + 1) * 256))
    if rows.get("sft"):
        commands.append(command("trl", "sft", model, "sft", *length))
    if rows.get("dpo"):
        commands.append(command("trl-search", "dpo", "sft-model", "dpo"))
    if rows.get("selected"):
        commands.append(command("trl", "grpo", model, "selected", "--reward_funcs", "trl_search.answer_reward"))
    return commands
