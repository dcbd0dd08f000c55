"""The embeddings of the latest pictures, since a conversation brings its pictures again with every turn."""

from collections.abc import Callable

from flb_edge.engine.projector import Embedding


class RecentEmbeddings:
    """Keyed on a digest of the pixels, so only someone who has a picture can reach its embedding."""

    def __init__(self, cells: int) -> None:
        self._cells = cells
        self._kept: dict[str, Embedding] = {}  # oldest first

    def __call__(self, digest: str, encode: Callable[[], Embedding]) -> Embedding:
        embedding = self._kept[digest] = self._kept.pop(digest) if digest in self._kept else encode()
        while sum(map(len, self._kept.values())) > self._cells:
            del self._kept[next(iter(self._kept))]
        return embedding
