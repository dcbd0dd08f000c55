"""FLBChatHandler: llama-cpp-python's LLaVA chat handler, and the way in for every caption and reply."""

import os
import weakref
from collections.abc import Generator, Sequence
from pathlib import Path
from typing import Any, Literal

from llama_cpp import Llama
from llama_cpp.llama_chat_format import Llava15ChatHandler

from flb_edge.decoding.messages import Message, read_messages
from flb_edge.decoding.text.output_format import OutputFormat
from flb_edge.engine.completion import Completion, Event
from flb_edge.engine.model import Model
from flb_edge.engine.projector_file import read_projector
from flb_edge.engine.replying import reply
from flb_edge.errors import UsageError, check_choice
from flb_edge.options import CaptionOptions, Detail, Length, Profile, Schedule
from flb_edge.store.profiles import profile_of_file


class FLBChatHandler(Llava15ChatHandler):
    """Drops into `Llama(chat_handler=...)`. Every completion gets a first logit of its own.

    Args:
        clip_model_path: The model's projector (mmproj) file.
        verbose: Accepted as the stock handlers accept it. The engine logs to the `flb_edge.llama` logger.
        method: "flb" is the paper's rule and nothing more. "grounded" is a `Captioner`'s checked default.
        gamma, lam, beta, schedule: As in `FirstLogitBoost`. With "grounded", the model's profile sets them.
        length: How much "grounded" writes.
        detail: How finely images are tiled.
        use_gpu: Whether the projector runs on the GPU. By default it does if any of the model does.
    """

    def __init__(
        self,
        clip_model_path: str | os.PathLike[str],
        verbose: bool = False,
        *,
        method: Literal["flb", "grounded"] = "flb",
        gamma: float | None = None,
        lam: float | None = None,
        beta: float | None = None,
        schedule: Schedule | None = None,
        length: Length | None = None,
        detail: Detail = "low",
        use_gpu: bool | None = None,
    ) -> None:
        self._projector, self._use_gpu = Path(clip_model_path), use_gpu
        read_projector(self._projector)  # a bad file fails now, and not at the first request
        super().__init__(os.fspath(clip_model_path), verbose)
        check_choice("method", method, ("flb", "grounded"))
        self._options = CaptionOptions(
            method=method, gamma=gamma, lam=lam, beta=beta, schedule=schedule, length=length, detail=detail
        )
        self._models: weakref.WeakKeyDictionary[Llama, Model] = weakref.WeakKeyDictionary()

    def __call__(self, *, llama: Llama, messages: list[Any], stream: bool = False, **keywords: Any) -> Any:
        """`generate`, in the terms of `create_chat_completion`."""
        completion = Completion(self.model_for(llama), self._options, keywords)
        is_checked = completion.options.method == "grounded"
        profile = profile_of_file(Path(llama.model_path), self._projector) if is_checked else Profile()
        events = self.generate(llama, read_messages(messages), completion.options, completion.form, profile)
        return completion.streamed(events) if stream else completion.whole(events)

    def generate(
        self,
        llama: Llama,
        messages: Sequence[Message],
        options: CaptionOptions,
        form: OutputFormat,
        profile: Profile,
    ) -> Generator[Event, None, None]:
        """The prompt, the pieces of the reply, and then the whole. A caption is the reply to a photo."""
        yield from reply(self.model_for(llama), messages, options, form, profile)

    def model_for(self, llama: Llama, is_ours: bool = False) -> Model:
        if llama.model is None:
            raise UsageError("the model is closed")
        if llama not in self._models:
            use_gpu = llama.model_params.n_gpu_layers != 0 if self._use_gpu is None else self._use_gpu
            borrowed: Any = weakref.proxy(llama)  # or the handler would keep it alive
            self._models[llama] = Model(borrowed, self._projector, use_gpu=use_gpu, is_ours=is_ours)
        return self._models[llama]
