"""A Llama of our own, with the chat handler, on its device."""

from contextlib import ExitStack
from functools import cache, partial

from flb_edge.engine import native
from flb_edge.engine.context import open_llama
from flb_edge.engine.devices import Placement
from flb_edge.engine.handler import FLBChatHandler
from flb_edge.engine.paging import release_mapped_pages
from flb_edge.engine.threads import usable_cores
from flb_edge.store.gguf_files import ModelFiles


class LoadedModel:
    def __init__(
        self, files: ModelFiles, placement: Placement, threads: int | None = None, writable: bool = False
    ) -> None:
        self.placement, self.device, self.writable = placement, placement.device, writable
        self.handler = FLBChatHandler(files.projector, use_gpu=placement.projector_on_gpu)
        with ExitStack() as on_failure:
            self.llama = open_llama(files.model, self.handler, placement, threads or usable_cores(), writable)
            on_failure.callback(self.llama.close)
            release_mapped_pages(files.model)
            self.model = self.handler.model_for(self.llama, is_ours=True)
            on_failure.pop_all()
        # Once: the first caption then never needs both models in memory, and later ones do anyway.
        self.model.cache.after_encoding = cache(partial(release_mapped_pages, files.projector))

    def close(self) -> None:
        self.model.adapter = None
        with native.attempt("free the model"):
            self.llama.close()
