# trl-search build, small enough for two CPU cores. `make demo` runs this.
model_name_or_path: HuggingFaceTB/SmolLM2-360M-Instruct
dataset_name: examples/word_problems.jsonl
output_dir: runs/fastmcts-cpu/data
max_problems: 32
temperature: 0.8
max_completion_length: 288
max_rollouts: 7
