"""Prints a model's next-token logits for four pictures, by transformers' own video path."""

import sys

import numpy as np
import transformers
from PIL import Image

if __name__ == "__main__":
    folder = sys.argv[1]
    images = transformers.Qwen2VLImageProcessor.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    videos = transformers.Qwen3VLVideoProcessor(
        image_mean=images.image_mean, image_std=images.image_std
    )
    processor = transformers.Qwen3VLProcessor(images, tokenizer, videos, tokenizer.chat_template)
    content = [{"type": "video"}, {"type": "text", "text": "Well?"}]
    inputs = processor(
        text=processor.apply_chat_template(
            [{"role": "user", "content": content}],
            add_generation_prompt=True,
            enable_thinking=False,
        ),
        videos=[np.stack([Image.open(f"{number}.png") for number in range(4)])],
        video_metadata=[{"fps": 4, "frames_indices": [0, 1, 2, 3], "total_num_frames": 4}],
        do_sample_frames=False,
        do_resize=False,
        return_tensors="pt",
    )
    hf_model = transformers.AutoModelForImageTextToText.from_pretrained(folder)
    print(hf_model(**inputs).logits[0, -1].tolist())
