# trl-search dpo, at the paper's settings. On 8 GPUs the batch is 16.
model_name_or_path: runs/fastmcts-qwen2.5-7b/sft
dataset_name: runs/fastmcts-qwen2.5-7b/data
dataset_config: dpo
output_dir: runs/fastmcts-qwen2.5-7b/dpo
beta: 0.4
group_by_problem: true
num_train_epochs: 3
learning_rate: 1.0e-6
lr_scheduler_type: cosine
warmup_steps: 0.1
per_device_train_batch_size: 2
gradient_accumulation_steps: 1
max_length: 4096
