"""Which version of which sentence is worth saying: what it tells a reader, less what it risks."""

import math
from collections.abc import Collection

from flb_edge.decoding.grounded.claims import Claim, Kind
from flb_edge.decoding.grounded.mending import Verdict, Version

# What a true claim tells, with one thing as the unit.
_WORTH: dict[Kind, float] = {
    "reading": 1.5,
    "thing": 1.0,
    "name": 0.5,
    "attribute": 0.5,
    "count": 0.5,
    "action": 0.5,
    "relation": 0.2,
    "abstraction": 0.4,
}
_OPENING_CAUTION = 4.7  # how many things it takes to make up for a claim with a chance of 1/e
_MENDING = 0.3  # each change risks the wording
_BARE = 0.7  # "A book cover." is true, and few would keep it
_REPEATING = 0.4  # for each thing but the subject that a later sentence names again
_SAME_ROOT = 4  # letters, as "snow" and "snowy" share


def opening_merit(version: Version) -> float:
    verdicts = new_verdicts(version, ())
    worth = sum(_worth(v.claim) for v in verdicts) - _MENDING * len(version.dropped)
    worth -= _BARE * (len(verdicts) < 3)
    return worth + _OPENING_CAUTION * sum(math.log(v.confidence) for v in verdicts)


def later_merit(version: Version, said: Collection[str], caution: float) -> float:
    """Only what can be pointed at counts here, so mood and commentary never earn a place."""
    verdicts = new_verdicts(version, said)
    worth = sum(_worth(v.claim) for v in verdicts if v.claim.subject or v.claim.kind == "reading")
    things = [v for v in version.verdicts if v.claim.thing]
    worth -= _REPEATING * sum(v not in verdicts for v in things[1:]) + _MENDING * len(version.dropped)
    return worth + caution * sum(math.log(v.confidence) for v in verdicts)


def new_verdicts(version: Version, said: Collection[str]) -> list[Verdict]:
    """`said` holds the keys of earlier claims."""
    return list({v.claim.key: v for v in version.verdicts if not _is_said(v.claim, said)}.values())


def _is_said(claim: Claim, said: Collection[str]) -> bool:
    words = (word for key in said for word in key.split())
    is_variant = claim.kind == "thing" and any(
        min(len(word), len(claim.key)) >= _SAME_ROOT
        and (word.startswith(claim.key) or claim.key.startswith(word))
        for word in words
    )
    return not claim.is_denied and (claim.key in said or is_variant)


def _worth(claim: Claim) -> float:
    return 0.0 if claim.is_denied else _WORTH[claim.kind]
