"""Real architectures and a real tokenizer, small enough to build in a moment."""

import re
import zlib
from functools import cache
from pathlib import Path

import torch
import trl
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content | trim }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
QUIET = {"use_cpu": True, "bf16": False, "report_to": [], "save_strategy": "no", "disable_tqdm": True}
"""Trainer options for a test."""
SPECIAL = ["<pad>", "<s>", "<|im_end|>", "<|im_start|>", "<image>", "<fake_token_around_image>", "<global-img>"]
_TEXT = (
    "Solve this step by step, and put your final answer in \\boxed{}. What is the sum of two numbers?\n\n"
    "First we add them, then we check the result. So the answer is right.\nuser assistant system"
)
ARCHITECTURES = {
    "llama": {},
    "qwen2": {},
    "qwen3": {"head_dim": 8},
    "gpt2": {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0, "num_key_value_heads": 4},
    "mistral": {"sliding_window": 9},
    "gemma3_text": {"head_dim": 8, "sliding_window": 9, "layer_types": ["sliding_attention", "full_attention"]},
    "gemma2": {"head_dim": 8, "sliding_window": 9, "attn_implementation": "eager", "attn_logit_softcapping": 0.5},
    "mixtral": {"num_local_experts": 4, "num_experts_per_tok": 2, "router_aux_loss_coef": 0.1},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "bloom": {"num_key_value_heads": 4},
}


@cache
def _trained():
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=352, special_tokens=SPECIAL, initial_alphabet=alphabet, show_progress=False
    )
    bpe.train_from_iterator([_TEXT], trainer)
    return bpe.to_str()


def tokenizer(chat_template=CHATML):
    return PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(_trained()),
        pad_token="<pad>",
        bos_token="<s>",
        eos_token="<|im_end|>",
        chat_template=chat_template,
        model_input_names=["input_ids", "attention_mask"],
    )


def trl_template(name):
    return (Path(trl.__file__).parent / "chat_templates" / f"{name}.jinja").read_text(encoding="utf-8")


def config(architecture, **changes):
    settings = {
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "max_position_embeddings": 512,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "vocab_size": len(tokenizer()),
        "pad_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 2,
        "initializer_range": 0.2,
    }
    return AutoConfig.for_model(architecture, **settings | ARCHITECTURES[architecture] | changes)


def model(architecture="llama", seed=0, brief=False, **changes):
    torch.manual_seed(seed)
    built = AutoModelForCausalLM.from_config(config(architecture, **changes))
    return _brief(built) if brief else built


def _brief(built):
    """One channel of the hidden state is always large, and raises the chance of ending the turn."""
    with torch.no_grad():
        built.get_input_embeddings().weight[:, 0] = 8
        head = built.get_output_embeddings().weight
        head[:, 0] = 0
        head[2] = 0
        head[2, 0] = 0.9 * (32 / head.shape[1]) ** 0.5
        head[3:7, 0] = -1
    return built


def vision_model(**text_changes):
    from transformers import AutoModelForImageTextToText, Idefics3Config

    torch.manual_seed(0)
    vision = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1}
    settings = Idefics3Config(
        text_config=config("llama", **text_changes).to_dict(),
        vision_config=vision | {"image_size": 32, "patch_size": 8, "initializer_range": 0.2},
        image_token_id=SPECIAL.index("<image>"),
        pad_token_id=0,
        scale_factor=2,
    )
    processor = vision_processor(tokenizer(None))
    settings.text_config.vocab_size = len(processor.tokenizer)
    return _brief(AutoModelForImageTextToText.from_config(settings)), processor


def vision_processor(text):
    from transformers import Idefics3ImageProcessorPil, Idefics3Processor

    size = {"longest_edge": 32}
    images = Idefics3ImageProcessorPil(do_image_splitting=False, size=size, max_image_size=size)
    template = trl_template("smolvlm").replace("<end_of_utterance>", "<|im_end|>")
    return Idefics3Processor(images, text, image_seq_len=4, chat_template=template)


def picture(color, size=(40, 30)):
    from PIL import Image

    return Image.new("RGB", size, color)


def save(folder, built, processor):
    built.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)


def coin_reward(completions, **columns):
    """Right for about half of all texts, so that a random model has something to find."""
    from trl_search.messages import last_text

    return [float(zlib.crc32(last_text(completion).encode()) % 2) for completion in completions]


def tokenizer_for(template, eos_token="</s>"):
    """With one of TRL's templates, whose tags are single tokens, as they are in that model's own tokenizer."""
    made, source = tokenizer(trl_template(template)), trl_template(template)
    tags = set(re.findall(r"<[|｜][^<>\s{}'\"]+>|<\w+\|>|</?(?:assistant|end_of_\w+|think)>|\[/?THINK\]", source))
    made.add_tokens(sorted(tags | {eos_token}), special_tokens=True)
    made.eos_token = eos_token
    return made
