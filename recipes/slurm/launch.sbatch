#!/bin/bash
# Any trl-search command on several nodes. When the job is requeued it resumes, on whichever nodes it gets.
#
#   sbatch --nodes 4 recipes/slurm/launch.sbatch ddp build --config recipes/fastmcts/qwen2.5-7b/build.yaml
#   sbatch --nodes 1 recipes/slurm/launch.sbatch ddp filter --config recipes/difficulty/qwen2.5-vl-72b/filter.yaml
#   sbatch --nodes 2 recipes/slurm/launch.sbatch zero3 dpo --config recipes/fastmcts/qwen2.5-7b/dpo.yaml
#
# Submit it from the repository's root. The output folder must be on a file system that all nodes share.
#SBATCH --job-name=trl-search
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

config="recipes/accelerate_configs/$1.yaml"
shift
# Searches resume by themselves.
if [[ $1 =~ ^(sft|dpo|grpo|adastar)$ ]]; then
  set -- "$@" --resume_from_checkpoint latest
fi
# A process has one GPU, or as many as vLLM spreads its model over. A flag overrides the recipe.
processes_per_node=$(python - "$@" <<'PYTHON'
import argparse, os, pathlib, sys, yaml

parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
parser.add_argument("--config", type=lambda path: yaml.safe_load(pathlib.Path(path).read_bytes()), default={})
parser.add_argument("--vllm_tensor_parallel_size", "--vllm-tensor-parallel-size", dest="size", type=int)
args, _ = parser.parse_known_args()
size, gpus = args.size or args.config.get("vllm_tensor_parallel_size", 1), int(os.environ["SLURM_GPUS_PER_NODE"])
if gpus % size:
    sys.exit(f"`vllm_tensor_parallel_size` is {size}, which does not divide a node's {gpus} GPUs.")
print(gpus // size)
PYTHON
)
main_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)

# The inner shell reads each node's own number.
srun --kill-on-bad-exit=1 bash -c 'exec accelerate launch --machine_rank "$SLURM_NODEID" "$@"' launch \
  --config_file "$config" \
  --num_machines "$SLURM_JOB_NUM_NODES" \
  --num_processes $((SLURM_JOB_NUM_NODES * processes_per_node)) \
  --main_process_ip "$main_node" \
  --main_process_port $((20000 + SLURM_JOB_ID % 10000)) \
  -m trl_search "$@"
