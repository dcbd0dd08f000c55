"""One picture in the model's cache, open to any number of questions."""

from PIL import Image

from flb_edge.engine.cache import Branch, Cache, Stem
from flb_edge.engine.prompt import Head
from flb_edge.engine.reader import Reader
from flb_edge.engine.templates import Turn
from flb_edge.options import Detail


class Scene:
    def __init__(self, reader: Reader, cache: Cache, image: Image.Image, detail: Detail) -> None:
        self.vocabulary = reader.vocabulary
        self._reader = reader
        self._cache = cache
        self._picture = reader.projector.look(image, detail)
        self._stems: dict[Head, Stem] = {}

    def ask(self, question: str) -> Branch:
        prompt = self._reader.prompt([Turn("user", [self._picture, question])])
        return self._cache.sprout(self._stems.setdefault(prompt.head, Stem(prompt.head)), prompt)

    def close(self) -> None:
        while self._stems:
            self._cache.release(self._stems.popitem()[1])
