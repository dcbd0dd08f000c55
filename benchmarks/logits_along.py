"""Saves a model's log-probabilities at every token of given captions."""

import sys
from contextlib import closing
from pathlib import Path

import numpy as np

from flb_edge import Captioner
from flb_edge.decoding.interface import ImageContext, Logits, Program, Read
from flb_edge.decoding.rules.contrast import log_softmax
from flb_edge.decoding.text.lengths import PAPER_PROMPT
from flb_edge.engine.context import Size
from flb_edge.evaluation.embeddings import EmbeddingStore
from flb_edge.evaluation.runs import Journal
from flb_edge.media.images import load_photo

LOGITS = "logits-{}.npy"


def along(image_context: ImageContext, caption: str) -> Program[list[Logits]]:
    tokens = image_context.vocabulary.encode_after(f" {caption}")
    branches = [image_context.ask(PAPER_PROMPT) for _ in tokens]
    for count, branch in enumerate(branches):
        branch.extend(tokens[:count])
    return list(map(log_softmax, (yield Read(branches))))


def main(name: str, captions: str, folder: str) -> None:
    with Captioner(name, device="cpu") as captioner:
        model = captioner._session.model
        model.prompts.projector.remember = EmbeddingStore(Path(folder), captioner._session.files.projector)
        model.cache.usual_size = Size(cells=8192, sequences=128)
        for number, (photo, caption) in enumerate(Journal(Path(captions)).read()):
            with closing(model.open_image(load_photo(Path(photo)), "low")) as image_context:
                (rows,) = model.run(along(image_context, caption))
            np.save(Path(folder, LOGITS.format(number)), np.array(rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
