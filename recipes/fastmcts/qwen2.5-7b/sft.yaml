# trl-search sft, at the paper's settings. On 8 GPUs the batch is 32.
model_name_or_path: Qwen/Qwen2.5-7B
dataset_name: runs/fastmcts-qwen2.5-7b/data
dataset_config: sft
output_dir: runs/fastmcts-qwen2.5-7b/sft
eos_token: <|im_end|>
num_train_epochs: 3
learning_rate: 1.0e-5
per_device_train_batch_size: 4
gradient_accumulation_steps: 1
max_length: 4096
