# trl-search build. Give your own problems with --dataset_name.
model_name_or_path: Qwen/Qwen2.5-7B-Instruct
dataset_name: AI-MO/NuminaMath-1.5
max_problems: 5000  # Of about 900,000. Raise it and run again to add more.
output_dir: runs/fastmcts-qwen2.5-7b/data
use_vllm: true
vllm_max_model_length: 4096
temperature: 1.0
max_completion_length: 3072
max_rollouts: 33
max_solutions: 5
max_pairs: 5
