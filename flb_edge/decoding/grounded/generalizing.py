"""Says "an animal" where the model is not sure that it is a coyote."""

from contextlib import closing
from dataclasses import replace

from flb_edge.decoding.grounded.evidence import logistic
from flb_edge.decoding.grounded.mending import Verdict, Version, dropping, tidied
from flb_edge.decoding.grounded.verifier import Verifier
from flb_edge.decoding.interface import ImageContext, Program, Read, View
from flb_edge.decoding.text.nouns import singular

_SAYABLE = ("animal", "vehicle", "flower", "building")
_RIVALS = ("person", "food", "object", "tool", "place", "clothing", "furniture", "device", "material", "sign")
_ABSTRACT = (
    "information",
    "event",
    "process",
    "value",
    "number",
    "word",
    "pattern",
    "behavior",
    "story",
    "unit",
    "sound",
)
_PLAIN_YES = 2.0  # log-odds


def generalized(
    version: Version, doubtful: Verdict, image_context: ImageContext, verifier: Verifier
) -> Program[Version]:
    """The model itself says what kind of thing it named, and must then be sure that it sees one."""
    claim, thing = doubtful.claim, doubtful.claim.thing
    assert thing is not None
    kind = yield from _kind_of(thing.name, image_context, (*_SAYABLE, *_RIVALS))
    if kind not in _SAYABLE or kind == thing.noun:
        return version
    answer = (yield from verifier.ask([kind]))[kind]
    if answer is None or answer < _PLAIN_YES:
        return version
    word = kind + "s" * (singular(thing.name) != thing.name)
    own = [token for token in version.tokens if token.overlaps(claim.start, claim.end)]
    general = replace(own[0], text=f" {word}", start=-1, instead_of=None)
    tokens = [general if token is own[0] else token for token in version.tokens if token not in own[1:]]
    named = replace(claim, key=kind, subject=kind, thing=replace(thing, phrase=kind, name=kind, noun=kind))
    verdicts = [Verdict(named, logistic(answer)) if v is doubtful else v for v in version.verdicts]
    return Version(tidied(tokens), tuple(verdicts), (dropping(thing.name, [doubtful]), *version.dropped))


def is_tangible(name: str, image_context: ImageContext) -> Program[bool]:
    return (yield from _kind_of(name, image_context, (*_SAYABLE, *_RIVALS, *_ABSTRACT))) not in _ABSTRACT


def _kind_of(name: str, image_context: ImageContext, kinds: tuple[str, ...]) -> Program[str]:
    encode = image_context.vocabulary.encode_after
    with closing(image_context.ask(f"What is a {name}?", View(blind=True))) as branch:
        branch.extend(encode(f" A {name} is a kind of"))
        (logits,) = yield Read([branch])
    return max(kinds, key=lambda kind: logits[encode(f" {kind}")[0]])
