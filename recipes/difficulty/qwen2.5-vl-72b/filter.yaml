# trl-search filter, at the paper's settings. Give your own problems with --dataset_name.
model_name_or_path: Qwen/Qwen2.5-VL-72B-Instruct
dataset_name: hiyouga/geometry3k
output_dir: runs/difficulty-qwen2.5-vl-72b/hard
use_vllm: true
vllm_tensor_parallel_size: 8
vllm_max_model_length: 20480
temperature: 0.5
top_p: 0.9
threshold: 5
max_completion_length: 2048
