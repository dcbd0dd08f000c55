"""FLBChatHandler: llama-cpp-python's LLaVA chat handler, with exact prompts and First Logit Boosting."""

import os
import weakref
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, get_args

from llama_cpp import Llama
from llama_cpp import llama_chat_format as formats

from flb_edge.decoding.messages import read_messages
from flb_edge.decoding.rules.boost import FirstLogitBoost
from flb_edge.engine.completion import Completion, Request
from flb_edge.engine.prompt_builder import PromptBuilder
from flb_edge.errors import UsageError, check_choice
from flb_edge.options import Detail, Schedule, check_boost
from flb_edge.store.gguf_files import read_projector


class FLBChatHandler(formats.Llava15ChatHandler):
    """Drops into `Llama(chat_handler=...)`. Every completion gets a first logit of its own.

    Args:
        clip_model_path: The model's projector (mmproj) file.
        verbose: Accepted as the stock handlers accept it. The engine logs to the `flb_edge.llama` logger.
        gamma, lam, beta, schedule: As in `FirstLogitBoost`.
        detail: How finely images are tiled.
        use_gpu: Whether the projector runs on the GPU. By default it does if any of the model does.
    """

    def __init__(
        self,
        clip_model_path: str | os.PathLike[str],
        verbose: bool = False,
        *,
        gamma: float = 0.3,
        lam: float = 0.05,
        beta: float = 0.1,
        schedule: Schedule = "increasing",
        detail: Detail = "low",
        use_gpu: bool | None = None,
    ) -> None:
        read_projector(Path(clip_model_path))  # a bad file fails now, and not at the first request
        super().__init__(os.fspath(clip_model_path), verbose)
        check_boost(gamma, lam, beta, schedule)
        check_choice("detail", detail, get_args(Detail))
        self._new_boost = partial(FirstLogitBoost, gamma, lam, beta, schedule)
        self._detail = detail
        self._use_gpu = use_gpu
        self._readers: weakref.WeakKeyDictionary[Llama, PromptBuilder] = weakref.WeakKeyDictionary()

    def reader(self, llama: Llama) -> PromptBuilder:
        if llama.model is None:
            raise UsageError("the model is closed")
        if llama not in self._readers:
            use_gpu = llama.model_params.n_gpu_layers != 0 if self._use_gpu is None else self._use_gpu
            self._readers[llama] = PromptBuilder(llama, Path(self.clip_model_path), use_gpu=use_gpu)
        return self._readers[llama]

    def __call__(self, *, llama: Llama, messages: list[Any], stream: bool = False, **keywords: Any) -> Any:
        reader = self.reader(llama)
        prompt = reader.read(read_messages(messages), self._detail)
        request = Request.of(keywords, reader.vocabulary.size)
        boost = self._new_boost(keep_order=request.has_grammar)
        completion = Completion(llama, prompt, request, boost)
        result: Any | Iterator[Any] = completion.stream() if stream else completion.whole()
        if request.tool is not None:
            return formats._convert_completion_to_chat_function(request.tool, result, stream)
        return formats._convert_completion_to_chat(result, stream)
