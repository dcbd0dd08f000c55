"""Saves a model's log-probabilities at every token of given captions."""

import sys
from contextlib import closing
from pathlib import Path

import numpy as np

from flb_edge import Captioner
from flb_edge.decoding.contrast import log_softmax
from flb_edge.decoding.lengths import PAPER_PROMPT
from flb_edge.decoding.steps import Logits, Program, Read, Scene
from flb_edge.engine.context import Size
from flb_edge.evaluation.embeddings import EmbeddingStore
from flb_edge.evaluation.runs import Journal
from flb_edge.media.images import load_photo

LOGITS = "logits-{}.npy"


def along(scene: Scene, caption: str) -> Program[list[Logits]]:
    tokens = scene.vocabulary.encode_after(f" {caption}")
    branches = [scene.ask(PAPER_PROMPT) for _ in tokens]
    for count, branch in enumerate(branches):
        branch.extend(tokens[:count])
    return list(map(log_softmax, (yield Read(branches))))


def main(name: str, captions: str, folder: str) -> None:
    with Captioner(name, device="cpu") as captioner:
        model = captioner.model
        model.reader.projector.remember = EmbeddingStore(Path(folder), captioner.files.projector)
        model.cache.usual_size = Size(cells=8192, sequences=128)
        for number, (photo, caption) in enumerate(Journal(Path(captions)).read()):
            with closing(model.look(load_photo(Path(photo)), "low")) as scene:
                (rows,) = model.run(along(scene, caption))
            np.save(Path(folder, LOGITS.format(number)), np.array(rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
