"""One caption by llama-cpp-python's stock handler. Prints how many tokens it wrote.

Even with its defaults it gets a context large enough for the photo, and as many threads as we use.
"""

import sys
from pathlib import Path
from typing import Any

from llama_cpp import Llama
from llama_cpp.llama_chat_format import MTMDChatHandler


def main(
    settings: str, model: str, projector: str, photo: str, prompt: str, tokens: str, threads: str
) -> None:
    loading: Any = (
        {"n_ctx": 1024, "flash_attn": True, "n_threads_batch": int(threads)} if settings == "best" else {}
    )
    handler = MTMDChatHandler(clip_model_path=projector, verbose=False)
    llama = Llama(
        model,
        chat_handler=handler,
        n_threads=int(threads),
        verbose=False,
        **{"n_ctx": 2048, "n_gpu_layers": -1} | loading,
    )
    parts: Any = [
        {"type": "image_url", "image_url": {"url": Path(photo).as_uri()}},
        {"type": "text", "text": prompt},
    ]
    sampling: Any = {"temperature": 0} if settings == "best" else {}
    answer: Any = llama.create_chat_completion(
        [{"role": "user", "content": parts}], max_tokens=int(tokens), **sampling
    )
    print(answer["usage"]["completion_tokens"])


if __name__ == "__main__":
    main(*sys.argv[1:])
