"""The schema that a prompt shows by example, since a small model does not keep to an example by itself."""

import json
import re
from typing import Any

_INTRODUCTION = re.compile(
    r"(?i)\b(?:schema|format|structure|template|like|example)\s*:?\s*(?:```(?:json)?\s*)?(?=\{)"
)
_TYPES = {bool: "boolean", int: "number", float: "number", str: "string"}
_MOST_TRIED = 4
_LONGEST = 1000  # characters


def schema_shown_in(prompt: str) -> dict[str, Any] | None:
    """From the last JSON object that the prompt introduces as a format."""
    for introduction in reversed(list(_INTRODUCTION.finditer(prompt))[-_MOST_TRIED:]):
        try:
            example, _ = json.JSONDecoder().raw_decode(prompt[introduction.end() :][:_LONGEST])
            if example and "properties" not in example:  # or it is a schema itself, and no example
                return _schema_of(example, "", prompt)
        except (ValueError, RecursionError):
            continue
    return None


def _schema_of(example: object, name: str, prompt: str) -> dict[str, Any]:
    if isinstance(example, dict) and example:
        fields = {key: _schema_of(value, key, prompt) for key, value in example.items()}
        return {"type": "object", "properties": fields, "required": [*fields], "additionalProperties": False}
    if isinstance(example, list):
        return {"type": "array", "items": _schema_of(example[0], name, prompt) if example else {}}
    kind = _TYPES.get(type(example))
    if kind == "number" and f"{name} (0-1)" in prompt:
        return {"type": kind, "minimum": 0, "maximum": 1}
    return {"type": kind} if kind else {}
