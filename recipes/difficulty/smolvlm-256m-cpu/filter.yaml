# trl-search filter, small enough for two CPU cores.
# First draw the problems: python examples/shapes.py runs/shapes
model_name_or_path: HuggingFaceTB/SmolVLM-256M-Instruct
dataset_name: runs/shapes
output_dir: runs/difficulty-smolvlm-256m-cpu/hard
processor_kwargs: {"do_image_splitting": false}
instruction: ""  # So small a model rambles when it is asked for steps.
max_completion_length: 32
