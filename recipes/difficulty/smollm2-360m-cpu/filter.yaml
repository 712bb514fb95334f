# trl-search filter, small enough for two CPU cores.
model_name_or_path: HuggingFaceTB/SmolLM2-360M-Instruct
dataset_name: examples/word_problems.jsonl
output_dir: runs/difficulty-smollm2-360m-cpu/hard
max_problems: 32
max_completion_length: 288
