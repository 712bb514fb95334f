# dpo.yaml with LoRA, sized for one 24 GB GPU. Adapters want about ten times the learning rate.
# The SFT stage's adapter trains on.
model_name_or_path: runs/fastmcts-qwen2.5-7b/sft-lora
dataset_name: runs/fastmcts-qwen2.5-7b/data
dataset_config: dpo
output_dir: runs/fastmcts-qwen2.5-7b/dpo-lora
beta: 0.4
group_by_problem: true
num_train_epochs: 3
learning_rate: 1.0e-5
lr_scheduler_type: cosine
warmup_steps: 0.1
per_device_train_batch_size: 1
gradient_accumulation_steps: 16
max_length: 4096
dtype: bfloat16
