# trl grpo: a few steps on a CPU.
# trl grpo has no processor options, so first save the model with them:
# python examples/with_processor_options.py HuggingFaceTB/SmolVLM-256M-Instruct runs/difficulty-smolvlm-256m-cpu/model '{"do_image_splitting": false}'
model_name_or_path: runs/difficulty-smolvlm-256m-cpu/model
dataset_name: runs/difficulty-smolvlm-256m-cpu/hard
dataset_config: selected
output_dir: runs/difficulty-smolvlm-256m-cpu/grpo
reward_funcs: ["trl_search.answer_reward"]
num_generations: 4
max_completion_length: 32
per_device_train_batch_size: 4
max_steps: 2
use_cpu: true
bf16: false  # Many CPUs only emulate it. With AVX-512 BF16 or AMX, true is faster.
gradient_checkpointing: false
logging_steps: 1
save_strategy: "no"
