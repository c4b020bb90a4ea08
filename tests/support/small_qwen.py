"""A model folder with Qwen3.5's architecture and prompt format, and a few random weights."""

from importlib.metadata import distribution

import tokenizers
import transformers

VISION = {
    "vision_start": "<|vision_start|>",
    "vision_end": "<|vision_end|>",
    "image": "<|image_pad|>",
    "video": "<|video_pad|>",
}
SPECIAL = ["<|im_start|>", "<|im_end|>", "<|endoftext|>", "<think>", "</think>", *VISION.values()]


def write_small_qwen(folder, words=()):
    """Each byte is a token, and so is each of the `words`."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    bytewise = tokenizers.Tokenizer(
        tokenizers.models.BPE({c: n for n, c in enumerate(alphabet)}, [])
    )
    bytewise.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    bytewise.decoder = tokenizers.decoders.ByteLevel()
    bytewise.add_special_tokens(SPECIAL)
    bytewise.add_tokens(list(words))
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=bytewise, eos_token="<|im_end|>", pad_token="<|endoftext|>"
    )
    template = distribution("trl").locate_file("trl/chat_templates/qwen3_5_think.jinja")
    tokenizer.chat_template = template.read_text()
    tokenizer.save_pretrained(folder)
    transformers.Qwen2VLImageProcessorPil(
        patch_size=16, size={"shortest_edge": 2**12, "longest_edge": 2**24}
    ).save_pretrained(folder)
    width = {"hidden_size": 32, "intermediate_size": 64}
    linear = {"key_head_dim": 8, "value_head_dim": 8, "num_key_heads": 2, "num_value_heads": 2}
    config = transformers.Qwen3_5Config(
        text_config={
            **width,
            **{f"linear_{name}": value for name, value in linear.items()},
            "vocab_size": len(tokenizer),
            "eos_token_id": tokenizer.eos_token_id,
            "num_hidden_layers": 2,
            "layer_types": ["linear_attention", "full_attention"],
            "num_attention_heads": 2,
            "num_key_value_heads": 1,
            "head_dim": 32,
            "rope_parameters": {"rope_type": "default", "mrope_section": [2, 1, 1]},
            "initializer_range": 0.2,
        },
        vision_config={**width, "depth": 1, "num_heads": 2, "out_hidden_size": 32},
        **{f"{name}_token_id": tokenizer.convert_tokens_to_ids(t) for name, t in VISION.items()},
    )
    transformers.set_seed(0)
    hf_model = transformers.Qwen3_5ForConditionalGeneration(config)
    hf_model.lm_head.weight.data *= 3  # Or no LoRA could make it sure of a token.
    hf_model.save_pretrained(folder)
    return folder
