# trl-search grpo. The paper gives only the 32 rollouts; the other settings are ours.
# It samples from a vLLM server on a node of its own: add --vllm_server_base_url.
model_name_or_path: Qwen/Qwen2.5-VL-72B-Instruct
dataset_name: runs/difficulty-qwen2.5-vl-72b/hard
dataset_config: selected
output_dir: runs/difficulty-qwen2.5-vl-72b/grpo
num_generations: 32
max_completion_length: 2048
learning_rate: 1.0e-6
per_device_train_batch_size: 1
gradient_accumulation_steps: 16
num_train_epochs: 1
use_vllm: true
vllm_mode: server
