# trl-search adastar: two short iterations on a CPU.
model_name_or_path: HuggingFaceTB/SmolLM2-360M-Instruct
dataset_name: examples/word_problems.jsonl
output_dir: runs/adastar-cpu
initial_steps: 3
step_growth: 1.4
max_steps: 7
temperature: 0.8
max_completion_length: 256
learning_rate: 2.0e-5
lr_scheduler_type: constant
per_device_train_batch_size: 4
pad_to_multiple_of: 1
use_cpu: true
gradient_checkpointing: false
logging_steps: 1
save_strategy: "no"
