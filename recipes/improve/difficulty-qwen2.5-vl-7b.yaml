# trl-search improve: ThinkLite-VL's filter and then GRPO, on 8 GPUs of 80 GB.
model_name_or_path: Qwen/Qwen2.5-VL-7B-Instruct
dataset_name: hiyouga/geometry3k
eval_dataset_name: ["hiyouga/geometry3k:default:test"]
output_dir: runs/improve-difficulty-qwen2.5-vl-7b
stages: [filter, grpo]
max_completion_length: 2048
use_vllm: true
accelerate_config: recipes/accelerate_configs/zero3.yaml
filter:
  threshold: 5
grpo:
  num_generations: 32
  learning_rate: 1.0e-6
  per_device_train_batch_size: 2
  gradient_accumulation_steps: 16
  vllm_gpu_memory_utilization: 0.4
  vllm_max_model_length: 20480
