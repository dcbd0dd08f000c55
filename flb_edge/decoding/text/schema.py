"""Keeps an answer within a JSON schema, and brings it to an end, which small models seldom do alone."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper
from numpy.typing import NDArray

from flb_edge.decoding.draft import looped_tokens
from flb_edge.decoding.interface import Logits, Vocabulary
from flb_edge.decoding.text import sentences
from flb_edge.errors import InputError

MAX_SCHEMA_CHARACTERS = 32_000
_STRING = re.compile(r'"((?:[^"\\]|\\.)*)("|\\?$)')
_WORDS_IN_A_STRING, _ITEMS_IN_A_LIST = 50, 20
_TOKENS_TO_CLOSE_A_FIELD = 14  # its name, a few words and the punctuation


def grammar_for(schema: str) -> str:
    if len(schema) > MAX_SCHEMA_CHARACTERS:
        raise InputError(f"the JSON schema is too long: the limit is {MAX_SCHEMA_CHARACTERS:,} characters")
    try:
        grammar = LLMatcher.grammar_from_json_schema(schema, overrides={"coerce_one_of": True})
        if problem := LLMatcher.validate_grammar(grammar):
            raise ValueError(problem)
    except ValueError as error:
        raise InputError(f"the JSON schema is not supported: {' '.join(str(error).split()):.200}") from error
    return grammar


class SchemaMask:
    """Rules out the tokens that the schema forbids."""

    def __init__(self, schema: str, vocabulary: Vocabulary, cap: int) -> None:
        self._vocabulary = vocabulary
        self._late = min(0.7 * cap, cap - _TOKENS_TO_CLOSE_A_FIELD * _count_fields(schema))
        self._tokens = _tokens_of(vocabulary)
        self._matcher = LLMatcher(self._tokens.tokenizer, grammar_for(schema), log_level=0)

    def __call__(self, tokens: Sequence[int], logits: Logits) -> Logits:
        self._matcher.consume_tokens(list(tokens[-1:]))
        legal = np.frombuffer(self._matcher.compute_logit_bias(), np.uint8)[: len(logits)] > 0
        if self._matcher.is_error():
            raise InputError("the JSON schema is too complex to follow")
        for preferred in self._preferences(tokens):
            if (legal & preferred).any():
                legal &= preferred
        return np.where(legal, logits, np.float32(-np.inf))

    def _preferences(self, tokens: Sequence[int]) -> Iterator[NDArray[np.bool_]]:
        """When it is time, the tokens that end the string, list or object in hand."""
        text, is_late, loops = (
            self._vocabulary.decode(tokens),
            len(tokens) >= self._late,
            looped_tokens(tokens),
        )
        strings = _STRING.findall(text)
        items = re.split(r"[][{}]", _STRING.sub("", text))[-1].count(",")
        if must_end := is_late or loops or items >= _ITEMS_IN_A_LIST:
            yield ~self._tokens.padding
        if strings and strings[-1][1] != '"':
            if loops or _is_enough(strings[-1][0], 3 if is_late else _WORDS_IN_A_STRING):
                yield self._tokens.quote
        elif must_end:
            yield self._tokens.brackets


def follows(schema: str, text: str) -> bool:
    matcher = LLMatcher(LLTokenizer("byte"), grammar_for(schema), log_level=0)
    return matcher.consume_tokens(list(text.encode(errors="replace"))) and matcher.is_accepting()


def _is_enough(text: str, words: int) -> bool:
    *earlier, latest = sentences.split_sentences(text)
    count = max(len(text.split()), len(text) // 10)
    is_whole = sentences.ends_sentence(text) and (count >= words or sentences.repeats(latest, earlier))
    return is_whole or count >= 2 * words


def _count_fields(schema: str) -> int:
    def count(node: object) -> int:
        if isinstance(node, dict):
            own = node.get("properties")
            return (len(own) if isinstance(own, dict) else 0) + sum(map(count, node.values()))
        return sum(map(count, node)) if isinstance(node, list) else 0

    return count(json.loads(schema))


@dataclass(frozen=True)
class _Tokens:
    tokenizer: LLTokenizer
    quote: NDArray[np.bool_]
    brackets: NDArray[np.bool_]
    padding: NDArray[np.bool_]  # white space, or a quote with the comma that would carry a list on


@lru_cache(maxsize=1)
def _tokens_of(vocabulary: Vocabulary) -> _Tokens:
    pieces = [vocabulary.piece(token) for token in range(vocabulary.size)]

    class Tokenizer:
        bos_token_id, eos_token_id = None, vocabulary.end_tokens[0]
        special_token_ids = [token for token, piece in enumerate(pieces) if not piece]
        tokens = [piece or b"<%d>" % token for token, piece in enumerate(pieces)]

        def __call__(self, text: bytes) -> list[int]:
            return vocabulary.encode_after(text.decode(errors="ignore"))

    return _Tokens(
        LLTokenizer(TokenizerWrapper(Tokenizer())),
        np.array([piece[:1] == b'"' for piece in pieces]),
        np.array([piece[:1] in (b"]", b"}") for piece in pieces]),
        np.array([piece.isspace() or b'",' in piece for piece in pieces]),
    )
