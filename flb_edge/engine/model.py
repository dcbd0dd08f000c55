"""A model loaded on its device, ready to run decoding programs."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

import llama_cpp
from PIL import Image

from flb_edge.decoding.interface import Program, Result, Say
from flb_edge.engine import native
from flb_edge.engine.cache import Cache
from flb_edge.engine.context import open_llama
from flb_edge.engine.devices import Placement
from flb_edge.engine.handler import FLBChatHandler
from flb_edge.engine.image_context import Adapter, ImageContext, PromptContext
from flb_edge.engine.loop import Loop
from flb_edge.engine.paging import release_mapped_pages
from flb_edge.engine.recent import RecentEmbeddings
from flb_edge.engine.threads import usable_cores
from flb_edge.errors import InputError
from flb_edge.options import Detail
from flb_edge.store.gguf_files import ModelFiles


class Model:
    def __init__(
        self, files: ModelFiles, placement: Placement, threads: int | None = None, writable: bool = False
    ) -> None:
        self.placement, self.writable = placement, writable
        self.adapter: Adapter | None = None  # the adapt extra's, once that is asked for
        handler = FLBChatHandler(files.projector, use_gpu=placement.projector_on_gpu)
        with ExitStack() as on_failure:
            self.llama = open_llama(files.model, handler, placement, threads or usable_cores(), writable)
            on_failure.callback(self.llama.close)
            release_mapped_pages(files.model)
            self.prompts = handler.reader(self.llama)
            self.cache = Cache(self.llama)
            on_failure.pop_all()
        self._recent = RecentEmbeddings(self.cache.limit)

    @property
    def device(self) -> str:
        return self.placement.device

    @property
    def bytes_per_cell(self) -> int:
        """Roughly what one token takes in the cache: a 16-bit key and value in every layer."""
        model = self.llama.model
        head_width = llama_cpp.llama_model_n_embd(model) // max(1, llama_cpp.llama_model_n_head(model))
        heads = max(1, llama_cpp.llama_model_n_head_kv(model))
        return int(4 * llama_cpp.llama_model_n_layer(model) * heads * head_width)

    def open_image(self, image: Image.Image, detail: Detail) -> ImageContext:
        return ImageContext(self.prompts, self.cache, image, detail, self.adapter)

    def prompt_context(self) -> PromptContext:
        return PromptContext(self.cache)

    @contextmanager
    def keeping_recent_embeddings(self) -> Iterator[None]:
        projector, otherwise = self.prompts.projector, self.prompts.projector.remember
        projector.remember = lambda digest, encode: self._recent(digest, partial(otherwise, digest, encode))
        try:
            yield
        finally:
            projector.remember = otherwise

    def loop(self) -> Loop[Any, Any]:
        return Loop(self.llama, self.cache)

    def run(self, program: Program[Result]) -> Generator[Say | Result, None, None]:
        """One program by itself: what it says, and then its result."""
        with closing(self.loop()) as loop:
            loop.add(None, program)
            while loop:
                for _, event in loop.round():
                    if isinstance(event, InputError):
                        raise event
                    yield event

    def close(self) -> None:
        self.adapter = None
        with native.attempt("free the model"):
            self.llama.close()
