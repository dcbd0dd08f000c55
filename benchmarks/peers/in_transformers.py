"""One greedy caption by transformers, from the published weights. Prints how many tokens it wrote."""

import sys
from typing import Any

import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor


def main(tiles: str, weights: str, settings: str, photo: str, prompt: str, tokens: str, threads: str) -> None:
    torch.set_num_threads(int(threads))
    precision = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32  # the faster
    model: Any = AutoModelForImageTextToText.from_pretrained(weights, dtype=precision)
    processor = AutoProcessor.from_pretrained(settings)
    message = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}
    text = processor.apply_chat_template([message], add_generation_prompt=True)
    inputs = processor(
        text=text, images=[Image.open(photo)], return_tensors="pt", do_image_splitting=tiles == "all"
    )
    output = model.generate(**inputs, max_new_tokens=int(tokens), do_sample=False)
    print(output.shape[1] - inputs["input_ids"].shape[1])


if __name__ == "__main__":
    main(*sys.argv[1:])
