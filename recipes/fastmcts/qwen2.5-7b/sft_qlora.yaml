# sft.yaml with QLoRA (needs bitsandbytes), sized for one 24 GB GPU. Adapters want about ten times the learning rate.
model_name_or_path: Qwen/Qwen2.5-7B-Instruct
dataset_name: runs/fastmcts-qwen2.5-7b/data
dataset_config: sft
output_dir: runs/fastmcts-qwen2.5-7b/sft-qlora
eos_token: <|im_end|>
num_train_epochs: 3
learning_rate: 1.0e-4
per_device_train_batch_size: 1
gradient_accumulation_steps: 32
max_length: 4096
use_peft: true
lora_r: 16
lora_alpha: 32
lora_target_modules: ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
dtype: bfloat16
load_in_4bit: true
