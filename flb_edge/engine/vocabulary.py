"""Text to tokens and back, with a model's control tokens out of a user's reach."""

import ctypes
from collections.abc import Sequence
from functools import cached_property

import llama_cpp
from llama_cpp import Llama

from flb_edge.engine import compat


class Vocabulary:
    def __init__(self, llama: Llama) -> None:
        self._model = compat.model_of(llama)
        self._pieces: dict[int, bytes] = {}
        self.size = llama.n_vocab()
        self.first_tokens = [llama.token_bos()] if self._model.add_bos_token() else []
        self.begin_text, self.end_text = (
            self._model.token_get_text(token) if token >= 0 else ""
            for token in (llama.token_bos(), llama.token_eos())
        )

    @cached_property
    def end_tokens(self) -> list[int]:
        return list(filter(self.is_end, range(self.size)))

    def is_end(self, token: int) -> bool:
        return bool(llama_cpp.llama_vocab_is_eog(self._model.vocab, token))

    def encode(self, text: str) -> list[int]:
        """Whatever `text` spells, it stays text."""
        return self._tokenize(text, special=False)

    def encode_after(self, text: str) -> list[int]:
        """SentencePiece puts a space before a text's start, so the text is given another start to lose."""
        start = self.encode("\n0")
        tokens = self.encode(f"\n0{text}")
        return tokens[len(start) :] if tokens[: len(start)] == start else self.encode(text)

    def decode(self, tokens: Sequence[int]) -> str:
        return b"".join(map(self.piece, tokens)).decode(errors="replace")

    def split_markup(self, markup: str) -> list[str | int]:
        """A template's own text, as its control tokens and the text between them."""
        parts: list[str | int] = []
        for token in self._tokenize(markup, special=True):
            if llama_cpp.llama_vocab_is_control(self._model.vocab, token):
                before, _, markup = markup.partition(self._model.token_get_text(token))
                parts += [before, token]
        return [part for part in (*parts, markup) if part != ""]

    def piece(self, token: int) -> bytes:
        if token not in self._pieces:
            buffer = ctypes.create_string_buffer(1024)  # the bindings garble pieces over 32 bytes
            size = llama_cpp.llama_token_to_piece(self._model.vocab, token, buffer, len(buffer), 0, False)
            self._pieces[token] = buffer.raw[:size]
        return self._pieces[token]

    def _tokenize(self, text: str, special: bool) -> list[int]:
        tokens: list[int] = self._model.tokenize(text.encode(errors="replace"), False, special)
        return tokens
