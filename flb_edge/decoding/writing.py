"""Turns a draft into text that people can use: whole sentences, said once, and never nothing."""

from dataclasses import dataclass

from flb_edge.decoding.draft import Draft, Passage
from flb_edge.decoding.interface import Program, Say
from flb_edge.decoding.text import sentences
from flb_edge.decoding.text.lengths import LengthPlan
from flb_edge.errors import InputError
from flb_edge.results import CheckedObject, Dropped, FinishReason, Piece, Step

_REPEATS_ALLOWED = 1  # a model often moves on after one; a second is a loop


@dataclass(frozen=True)
class Written:
    text: str
    finish_reason: FinishReason
    tokens: int
    method: str = ""
    objects: tuple[CheckedObject, ...] = ()
    dropped: tuple[Dropped, ...] = ()
    pieces: tuple[Piece, ...] = ()
    steps: tuple[Step, ...] = ()
    checked: bool = False


def write_caption(draft: Draft, plan: LengthPlan) -> Program[Written]:
    """One paragraph of plain prose, handed over a sentence at a time."""
    said: list[str] = []
    repeats = 0
    finish: FinishReason | None = None
    while finish is None:
        # The model may stop once the sentence in hand would make up the minimum.
        passage = yield from draft.write_passage(may_end=len(said) + 1 >= plan.min_sentences)
        finish = passage.finish
        if not (sentence := whole_sentence(passage)):
            continue
        if sentences.repeats(sentence, said):
            repeats += 1
            finish = "repetition" if repeats > _REPEATS_ALLOWED else finish
            continue
        if len(" ".join([*said, sentence])) > plan.characters:
            finish = "length"
            if said:
                continue
            sentence = sentences.within_limit(sentence, plan.characters)
        yield Say(f" {sentence}" if said else sentence)
        said.append(sentence)
        if plan.is_met_by(said):
            finish = "stop"
    if not said:
        said.append(sentences.within_limit(last_resort(draft, passage), plan.characters))
        yield Say(said[0])
    return Written(" ".join(said), finish, len(draft.tokens))


def write_answer(draft: Draft, plan: LengthPlan) -> Program[Written]:
    """The answer to a user's own prompt. Its lines stay, since the prompt may have asked for a list."""
    text = ""
    said: list[str] = []
    finish: FinishReason | None = None
    while finish is None:
        passage = yield from draft.write_passage()
        finish = passage.finish
        piece = sentences.without_emphasis(passage.text)
        is_sentence = sentences.ends_sentence(piece)
        if not piece.strip() or (text and not is_sentence and finish in ("length", "repetition")):
            continue
        if is_sentence and len(piece.split()) > 3 and sentences.repeats(piece, said, likeness=1):
            finish = "repetition"
            continue
        piece = piece if text else piece.lstrip()
        piece = piece.rstrip() if finish else piece
        if len(text + piece) > plan.characters:
            finish = "length"
            if text:
                continue
            piece = sentences.within_limit(piece, plan.characters)
        text += piece
        yield Say(piece)
        said += [piece] * is_sentence
        if plan.is_met_by(said):
            finish = "stop"
    if not text:
        raise InputError("the model gave an empty answer; try another prompt or more tokens")
    return Written(text, finish, len(draft.tokens))


def whole_sentence(passage: Passage) -> str:
    """The passage as a sentence of prose, or nothing if it is a heading, a list entry or cut short."""
    prose = sentences.as_prose(passage.text)
    if sentences.ends_sentence(prose):
        return prose
    # Short captions often come with no full stop.
    return sentences.closed(prose) if prose and passage.start == 0 and passage.finish == "stop" else ""


def last_resort(draft: Draft, last: Passage) -> str:
    """The start of the draft, for when it holds no whole sentence."""
    written = draft.vocabulary.decode(draft.tokens[: last.start]) + last.text
    lines = [sentences.as_prose(line.lstrip("#| ")) for line in written.splitlines()]
    if not any(lines):
        raise InputError("the model wrote no words; try more tokens or another model")
    return sentences.closed(max(lines, key=len))
