# trl-search sft: a few steps on a CPU.
model_name_or_path: HuggingFaceTB/SmolLM2-360M-Instruct
dataset_name: runs/fastmcts-cpu/data
dataset_config: sft
output_dir: runs/fastmcts-cpu/sft
max_steps: 4
learning_rate: 1.0e-5
per_device_train_batch_size: 4
max_length: 512
pad_to_multiple_of: 1
use_cpu: true
gradient_checkpointing: false
logging_steps: 1
save_strategy: "no"
