"""Writes a model folder with Qwen3.5's architecture and prompt format, and no weights."""

import sys
from importlib.metadata import distribution

import transformers

TOKENIZER = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"
VISION = {
    "vision_start": "<|vision_start|>",
    "vision_end": "<|vision_end|>",
    "image": "<|image_pad|>",
    "video": "<|video_pad|>",
}

if __name__ == "__main__":
    folder = sys.argv[1]
    words = transformers.AutoTokenizer.from_pretrained(TOKENIZER).backend_tokenizer
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<|im_end|>")
    tokenizer.add_tokens([*VISION.values(), "<think>", "</think>"], special_tokens=True)
    template = distribution("trl").locate_file("trl/chat_templates/qwen3_5_think.jinja").read_text()
    patches = {"patch_size": 16, "merge_size": 2, "temporal_patch_size": 2}
    transformers.Qwen3VLProcessor(
        transformers.Qwen2VLImageProcessor(
            **patches, size={"shortest_edge": 2**16, "longest_edge": 2**24}
        ),
        tokenizer,
        transformers.Qwen3VLVideoProcessor(
            **patches, size={"shortest_edge": 2**12, "longest_edge": 25_165_824}
        ),
        chat_template=template,
    ).save_pretrained(folder)
    ids = {f"{name}_token_id": tokenizer.convert_tokens_to_ids(t) for name, t in VISION.items()}
    transformers.Qwen3_5Config(
        text_config={"vocab_size": len(tokenizer), "max_position_embeddings": 262_144},
        architectures=["Qwen3_5ForConditionalGeneration"],
        dtype="bfloat16",
        **ids,
    ).save_pretrained(folder)
