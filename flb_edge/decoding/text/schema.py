"""Keeps an answer within a JSON schema, and brings it to an end, which small models seldom do alone."""

import json
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from string import ascii_letters, digits, punctuation
from typing import Any

import numpy as np
from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper
from numpy.typing import NDArray

from flb_edge.decoding.draft import looped_tokens
from flb_edge.decoding.interface import Logits, Vocabulary
from flb_edge.decoding.text import sentences
from flb_edge.errors import InputError

Mask = NDArray[np.bool_]  # over the vocabulary
MAX_SCHEMA_CHARACTERS = 32_000
_STRING = re.compile(r'"((?:[^"\\]|\\.)*)("|\\?$)')
_WORDS_IN_A_STRING, _ITEMS_IN_A_LIST = 50, 20
_TOKENS_TO_CLOSE_A_FIELD = 14  # its name, a few words and the punctuation
_TOKENS_FOR_A_FORMAT = 30  # a date or a UUID takes nearly one for each character
_CHARACTERS_IN_A_TOKEN = 3
_CHARACTERS_IN_A_FORMAT = 100  # an address that is still open by now was never going to close
_CHARACTERS_IN_A_WORD, _CHARACTERS_IN_A_SENTENCE = 12, 40
_NUMBER = re.compile(r"(?<![\d.eE+-])-?\d[\d.eE+-]{0,23}$")  # one that is not yet absurdly long
_STATES_SEARCHED = 24


def grammar_for(schema: str) -> str:
    if len(schema) > MAX_SCHEMA_CHARACTERS:
        raise InputError(f"the JSON schema is too long: the limit is {MAX_SCHEMA_CHARACTERS:,} characters")
    try:
        grammar = LLMatcher.grammar_from_json_schema(_closed(schema), overrides={"coerce_one_of": True})
        if problem := LLMatcher.validate_grammar(grammar):
            raise ValueError(problem)
    except ValueError as error:
        raise InputError(f"the JSON schema is not supported: {' '.join(str(error).split()):.200}") from error
    return grammar


def _closed(schema: str) -> str:
    """An object gets only the fields that it lists, unless it asks for more. A model would invent some."""
    nodes: list[dict[str, Any]] = []

    def note(node: dict[str, Any]) -> dict[str, Any]:
        nodes.append(node)
        return node

    parsed = json.loads(schema, object_hook=note)
    objects = [
        node for node in nodes if node.get("type") == "object" and isinstance(node.get("properties"), dict)
    ]
    if any("allOf" in node for node in nodes) or any(
        node.keys() & {"anyOf", "oneOf", "$ref"} for node in objects
    ):
        return schema  # its objects are made of parts, which must allow each other's fields
    for node in objects:
        required = node.get("required")
        is_listed = not isinstance(required, list) or all(
            str(name) in node["properties"] for name in required
        )
        if node["properties"] and is_listed:
            node.setdefault("additionalProperties", False)
    return json.dumps(parsed)


class SchemaMask:
    """Rules out the tokens that the schema forbids."""

    def __init__(self, schema: str, vocabulary: Vocabulary, cap: int) -> None:
        self._vocabulary = vocabulary
        self._late = min(0.7 * cap, cap - _tokens_to_close(json.loads(schema)))
        self._tokens = _tokens_of(vocabulary)
        self._matcher = LLMatcher(self._tokens.tokenizer, grammar_for(schema), log_level=0)

    def __call__(self, tokens: Sequence[int], logits: Logits) -> Logits:
        self._matcher.consume_tokens(list(tokens[-1:]))
        legal = np.frombuffer(self._matcher.compute_logit_bias(), np.uint8)[: len(logits)] > 0
        if self._matcher.is_error():
            raise InputError("the JSON schema is too complex to follow")
        for preferred in self._preferences(tokens, legal, int(logits.argmax())):
            if (legal & preferred).any():
                legal &= preferred
        return np.where(legal, logits, np.float32(-np.inf))

    def _preferences(self, tokens: Sequence[int], legal: Mask, favourite: int) -> Iterator[Mask]:
        """When it is time, the tokens that end the string, list or object in hand."""
        text, is_late = self._vocabulary.decode(tokens), len(tokens) >= self._late
        loops = bool(looped_tokens(tokens))
        strings, items = _STRING.findall(text), _items_of_open_list(text)
        long_items = [item for item in items if len(item) > 2 * _CHARACTERS_IN_A_WORD]
        is_list_spent = len(items) >= _ITEMS_IN_A_LIST or len(set(long_items)) < len(long_items)
        is_free_text = bool(
            legal[self._tokens.characters].all()
        )  # with no format, pattern or list of choices
        if must_end := is_late or loops or is_list_spent:
            # A number's space is a token of its own. Without it, the model would reach for " -".
            yield ~self._tokens.padding | (self._tokens.space & (not text[-1:].isspace()))
        if strings and strings[-1][1] != '"':
            yield from self._ending_a_string(strings[-1][0], is_free_text, is_late, loops, favourite)
        elif _NUMBER.search(text) and self._tokens.digits[favourite]:
            return  # a bracket must not make 2 of 25
        else:
            if text[-1:].isdigit():  # nor may a forbidden comma make 10 of 1
                yield self._tokens.separators
            if must_end:
                yield self._tokens.brackets

    def _ending_a_string(
        self, string: str, is_free_text: bool, is_late: bool, loops: bool, favourite: int
    ) -> Iterator[Mask]:
        if not is_free_text:
            if loops or len(string) >= (2 * _CHARACTERS_IN_A_WORD if is_late else _CHARACTERS_IN_A_FORMAT):
                yield self._tokens.quote
                yield np.isin(np.arange(len(self._tokens.quote)), self._way_out()[:1])
            return
        # What its maxLength leaves.
        room = self._matcher.validate_tokens(self._tokens.characters[:1] * _CHARACTERS_IN_A_SENTENCE)
        is_full = (room < _CHARACTERS_IN_A_SENTENCE and sentences.ends_sentence(string)) or (
            room < _CHARACTERS_IN_A_WORD < len(string) // 3 and self._tokens.new_word[favourite]
        )
        if loops or is_full or _is_enough(string, 3 if is_late else _WORDS_IN_A_STRING):
            yield self._tokens.quote

    def _way_out(self) -> list[int]:
        """The fewest characters after which the string may close, or else those that lead furthest."""
        queue, seen = deque([(self._matcher, list[int]())]), {self._matcher.compute_bitmask()}
        while queue and len(seen) < _STATES_SEARCHED:
            matcher, path = queue.popleft()
            if matcher.validate_tokens([self._tokens.bare_quote]):
                break
            for character in self._tokens.characters:
                if matcher.validate_tokens([character]):
                    (after := matcher.deep_copy()).consume_token(character)
                    if (state := after.compute_bitmask()) not in seen:
                        seen.add(state)
                        queue.append((after, [*path, character]))
        return path


def _items_of_open_list(text: str) -> list[str]:
    """Of the innermost list that is not closed yet, those that are whole."""
    containers: list[tuple[str, list[int]]] = []  # each one's bracket, and where its items start
    for mark in re.finditer(rf"{_STRING.pattern}|[][{{}},]", text):
        if mark[0] in "[{":
            containers.append((mark[0], [mark.end()]))
        elif mark[0] in "]}":
            containers.pop()
        elif mark[0] == ",":
            containers[-1][1].append(mark.end())
    starts = next((starts for bracket, starts in reversed(containers) if bracket == "["), [])
    return [text[start:end].strip() for start, end in pairwise(starts)]


def follows(schema: str, text: str) -> bool:
    matcher = LLMatcher(LLTokenizer("byte"), grammar_for(schema), log_level=0)
    return matcher.consume_tokens(list(text.encode(errors="replace"))) and matcher.is_accepting()


def _is_enough(text: str, words: int) -> bool:
    *earlier, latest = sentences.split_sentences(text)
    count = max(len(text.split()), len(text) // 10)
    is_whole = sentences.ends_sentence(text) and (count >= words or sentences.repeats(latest, earlier))
    return is_whole or count >= 2 * words


def _tokens_to_close(node: object) -> int:
    """About how many the shortest answer to a schema takes."""
    if not isinstance(node, dict):
        return sum(map(_tokens_to_close, node)) if isinstance(node, list) else 0
    fields, least, items = (node.get(name) for name in ("properties", "minLength", "minItems"))
    own = _TOKENS_TO_CLOSE_A_FIELD * len(fields) if isinstance(fields, dict) else 0
    own += least // _CHARACTERS_IN_A_TOKEN if isinstance(least, int) else 0
    own += _TOKENS_FOR_A_FORMAT * any(isinstance(node.get(name), str) for name in ("format", "pattern"))
    return own + sum(map(_tokens_to_close, node.values())) * (max(1, items) if isinstance(items, int) else 1)


@dataclass(frozen=True)
class _Tokens:
    tokenizer: LLTokenizer
    characters: list[int]  # those that spell one character, and need no escape
    bare_quote: int
    quote: Mask
    brackets: Mask
    digits: Mask
    separators: Mask
    space: Mask
    new_word: Mask
    padding: Mask  # white space, or an item's end with the comma that would carry a list on


@lru_cache(maxsize=1)
def _tokens_of(vocabulary: Vocabulary) -> _Tokens:
    pieces = [vocabulary.piece(token) for token in range(vocabulary.size)]

    class Tokenizer:
        bos_token_id, eos_token_id = None, vocabulary.end_tokens[0]
        special_token_ids = [token for token, piece in enumerate(pieces) if not piece]
        tokens = [piece or b"<%d>" % token for token, piece in enumerate(pieces)]

        def __call__(self, text: bytes) -> list[int]:
            return vocabulary.encode_after(text.decode(errors="ignore"))

    alone = {piece: token for token, piece in enumerate(pieces) if len(piece) == 1}
    spelling = (ascii_letters + digits + punctuation + " ").replace('"', "").replace("\\", "")

    def matching(pattern: bytes) -> Mask:
        return np.array([found is not None for found in map(re.compile(pattern).search, pieces)])

    return _Tokens(
        LLTokenizer(TokenizerWrapper(Tokenizer())),
        characters=[alone[each] for each in map(str.encode, spelling) if each in alone],
        bare_quote=alone[b'"'],
        quote=matching(rb'^"'),
        brackets=matching(rb"^[]}]"),
        digits=matching(rb"^[\d.eE+-]+\Z"),
        separators=matching(rb"^[]},\s]"),
        space=matching(rb"^ \Z"),
        new_word=matching(rb"^\s"),
        padding=matching(rb'^\s+\Z|["}\]],'),
    )
