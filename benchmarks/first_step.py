"""Captions a photo, and saves the first step's log-probabilities for some prompts about it."""

import json
import os
import platform
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from flb_edge import Captioner, load_image
from flb_edge.decoding.interface import ImageContext, Logits, Program, Read
from flb_edge.decoding.rules.contrast import log_softmax
from flb_edge.engine.projector import ImageChunk

# A description starts alike for any photo, so the others ask what only this one can answer.
PROMPTS = ("Describe the image.", "What is this? Answer with one word.", "Is there a cat? Answer yes or no.")


def first_steps(image_context: ImageContext, prompts: Sequence[str]) -> Program[list[Logits]]:
    return list(map(log_softmax, (yield Read([image_context.ask(prompt) for prompt in prompts]))))


def traced_so_far() -> int:
    return Path(os.environ.get("QEMU_LOG_FILENAME", os.devnull)).stat().st_size


def main(name: str, photo: str, out: str) -> None:
    with Captioner(name, device="cpu", download=False) as captioner:
        model = captioner._session.model
        with model.keeping_recent_embeddings():
            with closing(model.open_image(load_image(photo), "low")) as image_context:
                marks = [traced_so_far()]
                next(part for part in image_context.picture().parts if isinstance(part, ImageChunk)).encode()
                marks.append(traced_so_far())
                (rows,) = model.run(first_steps(image_context, PROMPTS))
                marks.append(traced_so_far())
            caption = captioner.caption(photo, length="short", detail="low")
    np.save(out, np.array(rows))
    found = {"cpu": platform.machine(), "python": platform.python_version(), "caption": caption.text}
    print(json.dumps(found | {"spans": {"encoder": marks[:2], "prompt": marks[1:]}}))


if __name__ == "__main__":
    main(*sys.argv[1:])
