"""Checks the strings of a JSON answer, and keeps it valid."""

import json
import re
from bisect import bisect_left
from functools import partial
from typing import Any

from flb_edge.decoding.grounded.assertions import is_list
from flb_edge.decoding.grounded.editing import Editor, denial
from flb_edge.decoding.interface import Program
from flb_edge.decoding.text import sentences

_FENCED = re.compile(r"(?s)(\s*(?:```\w*\s*)?)(.*?)(\s*(?:```\s*)?)")
_SCORES = ("confidence", "topicality", "score", "probability")
_GONE = object()


def edited_json(text: str, editor: Editor, schema: str | None) -> Program[str | None]:
    """None where it is not whole JSON, or its schema demands something that is not in the pictures."""
    parts = _FENCED.fullmatch(text)
    assert parts is not None
    try:
        drafted = json.loads(parts[2])
    except (ValueError, RecursionError):
        return None
    for keeps_shape in (False, True):  # a schema may set the least length of a string or a list
        editor.forget()
        value = yield from _edit(drafted, editor, keeps_shape)
        if value == drafted:
            return text
        edited = json.dumps("" if value is _GONE else value, ensure_ascii=False)
        if schema is None or _follows(schema, edited):
            return parts[1] + (_unpadded(edited, schema) if schema and keeps_shape else edited) + parts[3]
    return None


def _edit(value: Any, editor: Editor, keeps_shape: bool, is_entry: bool = False) -> Program[Any]:
    """_GONE for an entry of a list that names only what is not there."""
    if isinstance(value, str):
        return (yield from _edit_text(value, editor, keeps_shape, is_entry))
    if isinstance(value, list):
        entries = []
        for entry in value:
            entries.append((yield from _edit(entry, editor, keeps_shape, not keeps_shape)))
        return [entry for entry in entries if entry is not _GONE]
    if not isinstance(value, dict):
        return value
    fields, label = {}, next((v for v in value.values() if isinstance(v, str) and v.strip()), None)
    for name, field in value.items():
        fields[name] = yield from _edit(field, editor, keeps_shape, is_entry and field is label)
    if _GONE in fields.values():
        return _GONE
    # A template's zeros, which small models copy, would make a client throw every label away.
    copied = [name for name, field in value.items() if name in _SCORES and field == 0 and field is not False]
    if copied and label and is_list(label):
        (found,) = (yield from editor.presence.look_for([label.lower()])).values()
        fields |= dict.fromkeys(copied, round(found.confidence, 2))
    return fields


def _edit_text(text: str, editor: Editor, keeps_shape: bool, is_entry: bool) -> Program[object]:
    if re.fullmatch(r"\S*[\d_/@.]\S+", text):  # an id, a date or a link
        return text
    already, kept = len(editor.dropped), []
    for sentence in sentences.split_sentences(text):
        kept.append((yield from editor.edit(sentence, is_label=is_entry and is_list(text))))
    if len(editor.dropped) == already:
        return text
    if is_entry and not any(kept):
        return _GONE
    edited = " ".join(filter(None, kept)) or denial(editor.dropped[already:])
    return edited.ljust(len(text)) if keeps_shape else edited


def _follows(schema: str, text: str) -> bool:
    from flb_edge.decoding.text.schema import follows  # slow to import, and a caption does not need it

    return follows(schema, text)


def _unpadded(text: str, schema: str) -> str:
    """Each string keeps only the trailing spaces that the schema needs."""
    for padding in reversed(list(re.finditer(r' +(?="[],}]|"$)', text))):
        start, end = padding.span()
        ways = [text[: start + kept] + text[end:] for kept in range(end - start + 1)]
        text = ways[bisect_left(ways, True, key=partial(_follows, schema))]
    return text
