# adastar.yaml with QLoRA (needs bitsandbytes), sized for one 24 GB GPU. Adapters want about ten times the learning rate.
model_name_or_path: meta-llama/Llama-3.2-3B
dataset_name: allenai/ai2_arc
dataset_config: ARC-Challenge
rationalize: true
output_dir: runs/adastar-llama-3.2-3b-qlora
initial_steps: 40
step_growth: 1.2
num_tries: 2
temperature: 1.0
top_p: 0.9
max_completion_length: 512
max_steps: 1034
learning_rate: 1.0e-4
lr_scheduler_type: constant_with_warmup
warmup_steps: 100
per_device_train_batch_size: 2
gradient_accumulation_steps: 4
eval_strategy: steps
eval_steps: 500
use_vllm: false
use_peft: true
lora_r: 16
lora_alpha: 32
lora_target_modules: ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
dtype: bfloat16
load_in_4bit: true
