"""Requests for other languages, to a model that writes only English and would answer with gibberish."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from flb_edge.decoding.messages import Message
from flb_edge.errors import InputError

_ENGLISH_ONLY = re.compile(r"(?i)smolvlm")  # as their model cards say
_NAMES = (
    "Arabic|Bulgarian|Catalan|Chinese|Croatian|Czech|Danish|Dutch|Estonian|Finnish|French|German|Greek|Hebrew|"
    "Hindi|Hungarian|Indonesian|Italian|Japanese|Korean|Latvian|Lithuanian|Malay|Mandarin|Norwegian|Persian|"
    "Polish|Portuguese|Romanian|Russian|Serbian|Slovak|Slovenian|Spanish|Swedish|Thai|Turkish|Ukrainian|"
    "Vietnamese|Deutsch|Español|Français|Italiano|Nederlands|Polski|Português|Svenska"
)
# What follows the name tells "in French, please" from "in French uniform". A sign's language is no request.
_REQUEST = re.compile(
    r"(?i)(\b(?:answer|respond|response|reply|write|translate|describe|description|caption|label|output|summar)"
    r"(?:(?!\b(?:written|printed|text|sign|says?|words?)\b)[^.?!\n]){0,100}?\b(?:in|into) )"
    rf"(?:Simplified |Traditional |Brazilian |Swiss )?({_NAMES})"
    r"(?=\s*(?:$|[.,;:!()\n])| (?:language|only|please|and|with|using|that|for)\b)"
)
_ENGLISH_WORDS = re.compile(
    r"\b(?:the|this|these|that|is|are|of|and|with|what|how|who|does|there|you|to|for|or|picture|read|translate)\b"
)
# Common words of the larger languages in Latin script that are not English words too.
_OTHER_WORDS = re.compile(
    r"\b(?:der|das|und|ist|eine?[nmr]?|diese[mnrs]?|auf|mit|bild|beschreibe|le|les|une|est|cette|dans|que|avec|"
    r"décris|décrivez|el|la|una|esta|qué|imagen|questa|che|immagine|descrivi|uma|imagem|descreva|het|een|deze|"
    r"wat|afbeelding|beschrijf|jest|opisz|zdjęci[eu]|och|denna|beskriv)\b"
)


def in_english(messages: Sequence[Message], model: str) -> tuple[list[Message], str | None]:
    """The messages with English in place of a language that `model` cannot write, and a warning if so."""
    if not _ENGLISH_ONLY.search(model):
        return list(messages), None
    if _is_not_english(messages[-1].text):
        raise InputError(_logged(f"{model} reads and writes only English, and the prompt is not in English"))
    asked = [found[2] for m in messages if m.role != "assistant" for found in _REQUEST.finditer(m.text)]
    if not asked:
        return list(messages), None
    changed = [
        replace(m, parts=[_REQUEST.sub(r"\1English", p) if isinstance(p, str) else p for p in m.parts])
        for m in messages
    ]
    return changed, _logged(f"{model} writes only English, so the answer is not in {asked[-1].title()}")


def _is_not_english(prompt: str) -> bool:
    prompt = re.sub(r'"[^"]*"|“[^”]*”', "", prompt.lower())
    english = len(_ENGLISH_WORDS.findall(prompt))
    other_script = sum(letter.isalpha() and letter > "\u036f" for letter in prompt)
    return len(_OTHER_WORDS.findall(prompt)) > english + 1 or other_script > 3 + 10 * english


@lru_cache(maxsize=64)
def _logged(cause: str) -> str:
    """Once, since an app may hide our errors, and may send a whole archive."""
    message = f"{cause}; gemma-3-4b and qwen3-vl-2b know other languages"
    logging.getLogger("flb_edge").warning(message)
    return message
