"""Asks `flb-edge serve` for a caption through the openai package.

python examples/openai_client.py http://127.0.0.1:8351 photo.jpg
"""

import base64
import os
import sys
from pathlib import Path

from openai import OpenAI


def main(server: str, photo: str) -> None:
    client = OpenAI(base_url=f"{server}/v1", api_key=os.environ.get("FLB_EDGE_API_KEY", "none"))
    url = f"data:image/jpeg;base64,{base64.b64encode(Path(photo).read_bytes()).decode()}"
    chunks = client.chat.completions.create(
        model="any",
        messages=[{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}],
        stream=True,
    )
    for chunk in chunks:
        print(chunk.choices[0].delta.content or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main(*sys.argv[1:])
