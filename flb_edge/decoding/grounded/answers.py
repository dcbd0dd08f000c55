"""Checks the answer to any prompt: first what the prompt takes for granted, then what the answer asserts."""

import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from flb_edge.decoding.grounded.assertions import Question
from flb_edge.decoding.grounded.composer import Composer
from flb_edge.decoding.grounded.editing import Editor, denial
from flb_edge.decoding.grounded.presence import Presence
from flb_edge.decoding.grounded.structured import edited_json
from flb_edge.decoding.interface import ImageContext, Program, Say
from flb_edge.decoding.text import sentences
from flb_edge.decoding.writing import Written
from flb_edge.options import CaptionOptions, Profile
from flb_edge.results import Dropped

_STARTS_AS_JSON = re.compile(r"\s*(?:[{\[]|```)")


def checked_answer(
    writer: Program[Written],
    images: Sequence[ImageContext],
    options: CaptionOptions,
    profile: Profile,
    schema: str | None = None,
) -> Program[Written]:
    """`writer` drafts the answer with FLB. That stands if the model cannot be asked what it sees."""
    question = Question(options.prompt or "")
    with closing(writer), closing(Presence(images, profile)) as presence:
        if not (yield from presence.is_reliable()):
            return (yield from writer)
        editor = Editor(presence, question)
        wants_json = schema is not None or "json" in question.text.lower()
        premises = [] if wants_json else [thing.name for thing in question.premises]
        if missing := (yield from presence.missing(premises)):
            text, draft = "", Written("", "stop", 0, checked=True)
            editor.dropped.append(
                Dropped(question.text, "asks about what is not there", next(iter(missing.values())))
            )
        else:
            text, draft = yield from _edited(writer, editor, schema)
        if not text and draft.tokens and not question.is_yes_or_no:  # nothing held, so say what is there
            caption = yield from Composer(images[-1], options, profile).compose("short")
            if caption:
                return replace(caption, tokens=draft.tokens + caption.tokens, dropped=tuple(editor.dropped))
        if not text:
            text = denial(editor.dropped, question.is_yes_or_no)
            yield Say(text := sentences.within_limit(text, options.max_chars or len(text)))
    return replace(draft, text=text, method="grounded", objects=editor.objects, dropped=tuple(editor.dropped))


def _edited(writer: Program[Written], editor: Editor, schema: str | None) -> Program[tuple[str, Written]]:
    """Stands between `writer` and the model. Prose goes out by the sentence, and JSON when it is whole."""
    said, is_json, answer = "", None, None
    while True:
        try:
            request = writer.send(answer)
        except StopIteration as end:
            draft: Written = end.value
            break
        answer = None
        if not isinstance(request, Say):
            answer = yield request
            continue
        is_json = is_json or (is_json is None and bool(schema or _STARTS_AS_JSON.match(request.text)))
        if not is_json and (piece := (yield from editor.edit(request.text))).strip():
            yield Say(piece := piece if said else piece.lstrip())
            said += piece
    if not is_json:
        return said, replace(draft, checked=not editor.question.asks_to_read)
    edited = None if editor.question.asks_to_read else (yield from edited_json(draft.text, editor, schema))
    if edited is None:
        editor.forget()
    yield Say(edited or draft.text)
    return edited or draft.text, replace(draft, checked=edited is not None)
