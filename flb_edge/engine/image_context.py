"""One picture in the model's cache, open to any number of questions."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from PIL import Image

from flb_edge.decoding.blank import flat_color
from flb_edge.decoding.interface import AS_IT_IS, Episode, History, View
from flb_edge.decoding.rules.contrast import diffuse
from flb_edge.engine.cache import Branch, Cache, SharedPrefix
from flb_edge.engine.projector import Picture
from flb_edge.engine.prompt import Head, Prompt, count_cells
from flb_edge.engine.prompt_builder import PromptBuilder
from flb_edge.engine.templates import Turn
from flb_edge.media.video import Clip
from flb_edge.options import CaptionOptions, Detail

Adapter = Callable[["ImageContext", CaptionOptions], Episode]


class PromptContext:
    """Prompts that start alike share that start, until this is closed."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._prefixes: dict[Head, SharedPrefix] = {}

    def begin(self, prompt: Prompt) -> Branch:
        prompt.room_in(self._cache.limit)
        prefix = self._prefixes.setdefault(prompt.head, SharedPrefix(prompt.head))
        return Branch(self._cache, prefix, prompt.tail.copy())

    def close(self) -> None:
        while self._prefixes:
            self._cache.release(self._prefixes.popitem()[1])


class ImageContext(PromptContext):
    def __init__(
        self,
        prompts: PromptBuilder,
        cache: Cache,
        image: Image.Image | Clip,
        detail: Detail,
        adapter: Adapter | None,
    ) -> None:
        super().__init__(cache)
        self.vocabulary = prompts.vocabulary
        self.image = image.typical if isinstance(image, Clip) else image
        self.flat_color = flat_color(self.image)
        self.answers: dict[str, float | None] = {}
        self._shown = image
        self._prompts, self._detail, self._adapter = prompts, detail, adapter
        self._pictures: dict[tuple[int, int] | None, Picture] = {}
        self.cells = count_cells(prompts.prompt([Turn("user", [self.picture()])]).head)

    def ask(self, question: str, view: View = AS_IT_IS, history: History = ()) -> Branch:
        opening: list[str | Picture] = [] if view.blind else [self.picture(view.noise)]
        turns = []
        if view.preface and self._prompts.takes_system_prompt:
            turns.append(Turn("system", [view.preface]))
        elif view.preface:
            opening.insert(0, view.preface)
        for asked, answered in history:
            turns += [Turn("user", [*opening, asked]), Turn("assistant", [answered])]
            opening = []
        return self.begin(self._prompts.prompt([*turns, Turn("user", [*opening, question])]))

    def episode(self, options: CaptionOptions) -> Episode:
        assert self._adapter is not None, "Session.ready_for comes first"
        return self._adapter(self, options)

    def release_pixels(self, views: Sequence[View]) -> None:
        """Let go of the pixels, which a batch could not afford. No other noise can be asked for."""
        for view in views:
            self.picture(view.noise)
        del self.image, self._shown

    def picture(self, noise: tuple[int, int] | None = None) -> Picture:
        if noise not in self._pictures:
            distort = noise and partial(diffuse, step=noise[0], random=np.random.default_rng(noise[1]))
            self._pictures[noise] = self._prompts.projector.prepare(self._shown, self._detail, distort)
        return self._pictures[noise]
