"""What a loaded model needs in order to read a conversation: projector, vocabulary and template."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from llama_cpp import Llama

from flb_edge.decoding.messages import Message
from flb_edge.engine import compat
from flb_edge.engine.projector import Picture, Projector
from flb_edge.engine.prompt import Prompt
from flb_edge.engine.templates import Turn, choose_template
from flb_edge.engine.vocabulary import Vocabulary


class PromptBuilder:
    def __init__(self, llama: Llama, projector: Path, *, use_gpu: bool) -> None:
        self.vocabulary = Vocabulary(llama)
        self.projector = Projector(projector, llama, use_gpu=use_gpu)
        compat.on_close(llama, self.projector.close)
        own_template = llama.metadata.get("tokenizer.chat_template")
        marks = self.vocabulary.begin_text, self.vocabulary.end_text
        self._template = choose_template(self.projector.kind, own_template, *marks)
        self.takes_system_prompt = self.projector.kind == "mlp" or "system" in (own_template or "")

    def prompt(self, turns: Sequence[Turn]) -> Prompt:
        return Prompt.of(self._template(turns), self.vocabulary)

    def read(self, messages: Sequence[Message], pictures: Iterable[Picture]) -> Prompt:
        """`pictures` are the messages' images, in order."""
        unused = iter(pictures)
        turns = (Turn(m.role, [p if isinstance(p, str) else next(unused) for p in m.parts]) for m in messages)
        return self.prompt(list(turns))
