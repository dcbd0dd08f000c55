"""A Llama as the chat handler sees it: it reads pictures, and runs decoding programs."""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import llama_cpp
from cachetools import LRUCache, cached
from llama_cpp import Llama
from PIL import Image

from flb_edge.decoding.interface import Program, Result, Say
from flb_edge.engine import compat, native
from flb_edge.engine.cache import Cache
from flb_edge.engine.context import MAX_SEQUENCES, Size
from flb_edge.engine.image_context import Adapter, ImageContext, PromptContext
from flb_edge.engine.loop import Loop
from flb_edge.engine.prompt_builder import PromptBuilder
from flb_edge.errors import InputError
from flb_edge.media.video import Clip
from flb_edge.options import Detail

MAX_CONTEXT = 8192


class Model:
    """An app's Llama keeps the size that the app gave it. Our own starts small, and grows as needed."""

    def __init__(self, llama: Llama, projector: Path, *, use_gpu: bool, is_ours: bool) -> None:
        native.capture_model_log()  # an app's Llama would print a warning whenever its context is swapped
        self.llama = llama
        self.adapter: Adapter | None = None  # the adapt extra's, once that is asked for
        self.prompts = PromptBuilder(llama, projector, use_gpu=use_gpu)
        if is_ours:
            self.cache = Cache(llama, min(MAX_CONTEXT, compat.model_of(llama).n_ctx_train()), Size())
        else:
            size = Size(cells=llama.n_ctx(), batch=max(llama.context_params.n_ubatch, MAX_SEQUENCES))
            self.cache = Cache(llama, size.cells, size)
        # Keyed on a digest of the pixels, so only someone who has a picture can reach its embedding.
        keep = cached(LRUCache(self.cache.limit, getsizeof=len), key=lambda digest, encode: digest)
        self._recent = keep(lambda digest, encode: encode())
        if not is_ours:  # every call is a turn of some conversation
            self.prompts.projector.remember = self._recent

    @property
    def bytes_per_cell(self) -> int:
        """Roughly what one token takes in the cache: a 16-bit key and value in every layer."""
        model = self.llama.model
        head_width = llama_cpp.llama_model_n_embd(model) // max(1, llama_cpp.llama_model_n_head(model))
        heads = max(1, llama_cpp.llama_model_n_head_kv(model))
        return int(4 * llama_cpp.llama_model_n_layer(model) * heads * head_width)

    def open_image(self, image: Image.Image | Clip, detail: Detail) -> ImageContext:
        return ImageContext(self.prompts, self.cache, image, detail, self.adapter)

    def prompt_context(self) -> PromptContext:
        return PromptContext(self.cache)

    @contextmanager
    def keeping_recent_embeddings(self) -> Iterator[None]:
        """For a conversation, which brings its pictures again with every turn."""
        projector, otherwise = self.prompts.projector, self.prompts.projector.remember
        projector.remember = lambda digest, encode: self._recent(digest, partial(otherwise, digest, encode))
        try:
            yield
        finally:
            projector.remember = otherwise

    def run(self, program: Program[Result]) -> Generator[Say | Result, None, None]:
        """One program by itself: what it says, and then its result."""
        with closing(Loop[None, Result](self.llama, self.cache)) as loop:
            loop.add(None, program)
            while loop:
                for _, event in loop.round():
                    if isinstance(event, InputError):
                        raise event
                    yield event
