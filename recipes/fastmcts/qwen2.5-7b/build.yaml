# trl-search build. Give your own problems with --dataset_name.
model_name_or_path: Qwen/Qwen2.5-7B-Instruct
dataset_name: AI-MO/NuminaMath-1.5
output_dir: runs/fastmcts-qwen2.5-7b/data
use_vllm: true
vllm_max_model_length: 4096
temperature: 1.0
max_completion_length: 3072
max_rollouts: 33
max_solutions: 5
max_pairs: 5
