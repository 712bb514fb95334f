# trl-search dpo: a few steps on a CPU.
model_name_or_path: runs/fastmcts-cpu/sft
dataset_name: runs/fastmcts-cpu/data
dataset_config: dpo
output_dir: runs/fastmcts-cpu/dpo
beta: 0.4
group_by_problem: true
max_steps: 4
learning_rate: 1.0e-6
per_device_train_batch_size: 4
max_length: 512
use_cpu: true
gradient_checkpointing: false
logging_steps: 1
save_strategy: "no"
