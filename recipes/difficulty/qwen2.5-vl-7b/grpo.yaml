# trl-search grpo. The paper gives only the 32 rollouts; the other settings are ours.
model_name_or_path: Qwen/Qwen2.5-VL-7B-Instruct
dataset_name: runs/difficulty-qwen2.5-vl-7b/hard
dataset_config: selected
output_dir: runs/difficulty-qwen2.5-vl-7b/grpo
num_generations: 32
max_completion_length: 2048
learning_rate: 1.0e-6
per_device_train_batch_size: 2
gradient_accumulation_steps: 16
num_train_epochs: 1
use_vllm: true
vllm_mode: colocate
vllm_gpu_memory_utilization: 0.4
vllm_max_model_length: 20480  # The model's own 128,000 would not fit beside the weights.
