"""Save a LoRA adapter and its base model as one model, which the next stage can train with a new adapter."""

import argparse

from peft import AutoPeftModelForCausalLM
from transformers import AutoTokenizer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("adapter", help="The folder that a LoRA or QLoRA recipe wrote.")
parser.add_argument("output_dir")
args = parser.parse_args()

AutoPeftModelForCausalLM.from_pretrained(args.adapter).merge_and_unload().save_pretrained(args.output_dir)
AutoTokenizer.from_pretrained(args.adapter).save_pretrained(args.output_dir)
