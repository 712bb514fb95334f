# dpo.yaml with LoRA, sized for one 24 GB GPU. Adapters want about ten times the learning rate.
# First merge the SFT adapter into its model:
# python recipes/merge_adapter.py runs/fastmcts-qwen2.5-7b/sft-lora runs/fastmcts-qwen2.5-7b/sft-lora-merged
model_name_or_path: runs/fastmcts-qwen2.5-7b/sft-lora-merged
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
use_peft: true
lora_r: 16
lora_alpha: 32
lora_target_modules: ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
dtype: bfloat16
