# trl-search improve: the FastMCTS paper's search, SFT and Branch-DPO, on 8 GPUs of 80 GB.
model_name_or_path: Qwen/Qwen2.5-7B
teacher_model_name_or_path: Qwen/Qwen2.5-7B-Instruct
dataset_name: AI-MO/NuminaMath-1.5
max_problems: 5000  # Of about 900,000.
eval_dataset_name: ["openai/gsm8k:main:test", "HuggingFaceH4/MATH-500"]
output_dir: runs/improve-fastmcts-qwen2.5-7b
max_completion_length: 3072
use_vllm: true
accelerate_config: recipes/accelerate_configs/zero3.yaml
build:
  temperature: 1.0
  max_rollouts: 33
  max_solutions: 5
  max_pairs: 5
  reject_loops: false
sft:
  eos_token: <|im_end|>
  num_train_epochs: 3
  learning_rate: 1.0e-5
  per_device_train_batch_size: 4
  gradient_accumulation_steps: 1
dpo:
  beta: 0.4
  num_train_epochs: 3
  learning_rate: 1.0e-6
  lr_scheduler_type: cosine
  warmup_steps: 0.1
  per_device_train_batch_size: 2
  gradient_accumulation_steps: 1
