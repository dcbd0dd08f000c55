"""Gives each claim of a sentence its chance of being true, asking the model no more than it must."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from flb_edge.decoding.grounded.claims import Claim, find_claims
from flb_edge.decoding.grounded.drafting import RecordedDraft, Sentence
from flb_edge.decoding.grounded.evidence import Evidence
from flb_edge.decoding.grounded.mending import Verdict, Version, versions
from flb_edge.decoding.grounded.verifier import Verifier
from flb_edge.decoding.interface import Program
from flb_edge.decoding.text.nouns import singular
from flb_edge.results import CheckedObject

_HOPEFUL_ANSWER = 3.0  # stands in until a question is worth asking
_OPTIONAL_NEEDS = 0.85  # an adjective that the sentence can do without
_SURE_WITHOUT = 1.0  # with such an answer, a noun stands alone
_ONE_NAME = 1.5  # how much surer of "hot dog" than of "dog" the model is when the two words are one name


@dataclass(frozen=True)
class Candidate:
    sentence: Sentence
    others: Sequence[RecordedDraft]  # the drafts that it is not from
    is_later: bool = False


class Checker:
    def __init__(self, verifier: Verifier, weights: Mapping[str, float]) -> None:
        self.verifier, self._weights = verifier, weights

    def evidence(self, candidate: Candidate) -> list[Evidence]:
        claims = find_claims(candidate.sentence.text)
        answers = {
            claim.subject: _HOPEFUL_ANSWER for claim in claims if claim.subject
        } | self.verifier.answers
        for claim in claims:
            if claim.thing and self._is_one_name(claim):
                answers[claim.thing.name] = answers[claim.thing.phrase]
        return [
            Evidence.of(c, candidate.sentence, candidate.others, answers, candidate.is_later) for c in claims
        ]

    def verdicts(self, candidate: Candidate) -> list[Verdict]:
        return [Verdict(each.claim, each.confidence(self._weights)) for each in self.evidence(candidate)]

    def ask_about(self, claims: Iterable[Claim]) -> Program[object]:
        return self.verifier.ask(claim.subject for claim in claims if claim.subject)

    def best(
        self, candidates: Sequence[Candidate], merit: Callable[[Version], float | None]
    ) -> Program[Version | None]:
        """Asks only about the version in the lead, until one stays there. A merit of None rules one out."""
        while True:
            # Without its adjectives a later sentence is mostly empty: "He is wearing a shirt."
            mended = (
                version
                for c in candidates
                for version in versions(c.sentence, self.verdicts(c), 0 if c.is_later else _OPTIONAL_NEEDS)
            )
            scored = [(score, version) for version in mended if (score := merit(version)) is not None]
            if not scored:
                return None
            _, leader = max(scored, key=lambda pair: pair[0])
            claims = [verdict.claim for verdict in leader.verdicts]
            if all(claim.subject in (None, *self.verifier.answers) for claim in claims):
                return leader
            yield from self.ask_about(claims)

    def keywords(self, verdicts: Iterable[Verdict]) -> tuple[CheckedObject, ...]:
        """The things that are there, by the names that a person would search for."""
        found: dict[str, CheckedObject] = {}
        for verdict in verdicts:
            if (thing := verdict.claim.thing) and not verdict.claim.is_denied:
                name = singular(thing.phrase if self._is_one_name(verdict.claim) else thing.name)
                if not any(known.endswith(f" {name}") for known in found):  # "the glove", said again
                    found.setdefault(name, CheckedObject(name, round(verdict.confidence, 3)))
        return tuple(found.values())

    def _is_one_name(self, claim: Claim) -> bool:
        assert claim.thing is not None
        whole, bare = (self.verifier.answers.get(text) for text in (claim.thing.phrase, claim.thing.name))
        return whole is not None and bare is not None and bare < _SURE_WITHOUT and whole - bare > _ONE_NAME
