# trl-search adastar, at the paper's settings: a batch of 8 on one GPU. 1,034 steps are ten iterations.
# The paper also shows a few worked examples; add yours with --few_shot_examples.
model_name_or_path: meta-llama/Llama-3.2-3B
dataset_name: allenai/ai2_arc
dataset_config: ARC-Challenge
rationalize: true
output_dir: runs/adastar-llama-3.2-3b
initial_steps: 40
step_growth: 1.2
num_tries: 2
temperature: 1.0
top_p: 0.9
max_completion_length: 512
max_steps: 1034
learning_rate: 1.0e-5
lr_scheduler_type: constant_with_warmup
warmup_steps: 100
per_device_train_batch_size: 4
gradient_accumulation_steps: 2
eval_strategy: steps
eval_steps: 500
use_vllm: true
vllm_gpu_memory_utilization: 0.15  # Weights, gradients and the optimizer take 48 GiB.
vllm_max_model_length: 4096
