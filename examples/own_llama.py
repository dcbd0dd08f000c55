"""Adds First Logit Boosting to an app that has its own Llama.

python examples/own_llama.py "$(flb-edge models pull)" photo.jpg
"""

import base64
import sys
from pathlib import Path
from typing import Any

from llama_cpp import Llama

from flb_edge import FLBChatHandler


def main(model_folder: str, photo: str) -> None:
    handler = FLBChatHandler(clip_model_path=f"{model_folder}/mmproj.gguf")
    llama = Llama(
        f"{model_folder}/model.gguf", chat_handler=handler, n_ctx=2048, n_gpu_layers=-1, verbose=False
    )
    url = f"data:image/jpeg;base64,{base64.b64encode(Path(photo).read_bytes()).decode()}"
    parts: Any = [
        {"type": "image_url", "image_url": {"url": url}},
        {"type": "text", "text": "Write a caption for this photo."},
    ]
    answer: Any = llama.create_chat_completion([{"role": "user", "content": parts}], max_tokens=60)
    print(answer["choices"][0]["message"]["content"].strip())


if __name__ == "__main__":
    main(*sys.argv[1:])
