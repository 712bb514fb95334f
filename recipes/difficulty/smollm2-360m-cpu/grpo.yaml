# trl-search grpo: a few steps on a CPU.
model_name_or_path: HuggingFaceTB/SmolLM2-360M-Instruct
dataset_name: runs/difficulty-smollm2-360m-cpu/hard
dataset_config: selected
output_dir: runs/difficulty-smollm2-360m-cpu/grpo
num_generations: 4
max_completion_length: 192
per_device_train_batch_size: 8
max_steps: 2
use_cpu: true
gradient_checkpointing: false
logging_steps: 1
save_strategy: "no"
