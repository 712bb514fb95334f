# grpo.yaml with LoRA, sized for one 24 GB GPU. Adapters want about ten times the learning rate.
model_name_or_path: Qwen/Qwen2.5-VL-7B-Instruct
dataset_name: runs/difficulty-qwen2.5-vl-7b/hard
dataset_config: selected
output_dir: runs/difficulty-qwen2.5-vl-7b/grpo-lora
num_generations: 8
max_completion_length: 1024
learning_rate: 1.0e-5
per_device_train_batch_size: 1
gradient_accumulation_steps: 8
num_train_epochs: 1
use_vllm: false
vllm_mode: colocate
use_peft: true
lora_r: 16
lora_alpha: 32
lora_target_modules: ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
dtype: bfloat16
