# trl-search grpo: a few steps on a CPU.
model_name_or_path: HuggingFaceTB/SmolVLM-256M-Instruct
processor_kwargs: {"do_image_splitting": false}
dataset_name: runs/difficulty-smolvlm-256m-cpu/hard
dataset_config: selected
output_dir: runs/difficulty-smolvlm-256m-cpu/grpo
num_generations: 4
max_completion_length: 32
per_device_train_batch_size: 4
max_steps: 2
use_cpu: true
gradient_checkpointing: false
logging_steps: 1
save_strategy: "no"
