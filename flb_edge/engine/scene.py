"""One picture in the model's cache, open to any number of questions."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from PIL import Image

from flb_edge.decoding.blank import flat_color
from flb_edge.decoding.contrast import diffuse
from flb_edge.decoding.steps import AS_IT_IS, History, Lesson, View
from flb_edge.engine.cache import Branch, Cache, Stem
from flb_edge.engine.projector import Picture
from flb_edge.engine.prompt import Head, Prompt, count_cells
from flb_edge.engine.reader import Reader
from flb_edge.engine.templates import Turn
from flb_edge.options import CaptionOptions, Detail

Tutor = Callable[["Scene", CaptionOptions], Lesson]


class Stage:
    """Prompts that start alike share that start, until the stage is closed."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._stems: dict[Head, Stem] = {}

    def begin(self, prompt: Prompt) -> Branch:
        return self._cache.sprout(self._stems.setdefault(prompt.head, Stem(prompt.head)), prompt)

    def close(self) -> None:
        while self._stems:
            self._cache.release(self._stems.popitem()[1])


class Scene(Stage):
    def __init__(
        self, reader: Reader, cache: Cache, image: Image.Image, detail: Detail, tutor: Tutor | None
    ) -> None:
        super().__init__(cache)
        self.vocabulary = reader.vocabulary
        self.flat_color = flat_color(image)
        self.answers: dict[str, float | None] = {}
        self.image = image
        self._reader, self._detail, self._tutor = reader, detail, tutor
        self._pictures: dict[tuple[int, int] | None, Picture] = {}
        self.cells = count_cells(reader.prompt([Turn("user", [self.picture()])]).head)

    def ask(self, question: str, view: View = AS_IT_IS, history: History = ()) -> Branch:
        opening: list[str | Picture] = [] if view.blind else [self.picture(view.noise)]
        turns = []
        if view.preface and self._reader.takes_system_prompt:
            turns.append(Turn("system", [view.preface]))
        elif view.preface:
            opening.insert(0, view.preface)
        for asked, answered in history:
            turns += [Turn("user", [*opening, asked]), Turn("assistant", [answered])]
            opening = []
        return self.begin(self._reader.prompt([*turns, Turn("user", [*opening, question])]))

    def lesson(self, options: CaptionOptions) -> Lesson:
        assert self._tutor is not None, "Captioner.ready_for comes first"
        return self._tutor(self, options)

    def settle_on(self, views: Sequence[View]) -> None:
        """Let go of the pixels, which many scenes could not afford. No other noise can be asked for."""
        for view in views:
            self.picture(view.noise)
        del self.image

    def picture(self, noise: tuple[int, int] | None = None) -> Picture:
        if noise not in self._pictures:
            distort = noise and partial(diffuse, step=noise[0], random=np.random.default_rng(noise[1]))
            self._pictures[noise] = self._reader.projector.look(self.image, self._detail, distort)
        return self._pictures[noise]
