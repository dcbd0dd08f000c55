"""Draft, check, choose: first the opening sentence, and then whatever else earns a place."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from itertools import groupby

from flb_edge.decoding.blank import blank_caption
from flb_edge.decoding.grounded.checking import Candidate, Checker
from flb_edge.decoding.grounded.choosing import later_merit, new_verdicts, opening_merit
from flb_edge.decoding.grounded.claims import find_claims
from flb_edge.decoding.grounded.drafting import RecordedDraft, dictation
from flb_edge.decoding.grounded.evidence import UNCALIBRATED
from flb_edge.decoding.grounded.generalizing import generalized
from flb_edge.decoding.grounded.mending import Verdict, Version, dropping
from flb_edge.decoding.grounded.verifier import Verifier
from flb_edge.decoding.grounded.wording import refers_back
from flb_edge.decoding.interface import ImageContext, Program, Sampling, Say, together
from flb_edge.decoding.rules.boost import BoostRule
from flb_edge.decoding.text import sentences
from flb_edge.decoding.text.lengths import PAPER_PROMPT
from flb_edge.decoding.writing import Written
from flb_edge.options import CaptionOptions, Length, Profile
from flb_edge.results import CheckedObject, Dropped, FinishReason, Piece

UNCLEAR = "A picture whose subject is unclear."
_BRIEFLY = "Describe this image briefly."
# (a question, how its answer is made to start). A false detail seldom survives a change of question.
_OPENINGS = (
    (_BRIEFLY, " A"),
    ("Provide a one-sentence caption for the provided image.", ""),
    ("What is the main subject of this image?", " The main subject of this image is"),
    ("What kind of image is this?", " This is"),
    ("What is in this image?", " The image shows"),
)
_SURE_OF_THE_SUBJECT = 0.7  # below this, its kind is said instead


@dataclass(frozen=True)
class _Effort:
    questions: tuple[str, ...]  # under which the model goes on from the opening
    tries: int  # sentences drafted under each
    caution: float  # as in `later_merit`
    least_merit: float


_EFFORTS: dict[Length, _Effort] = {
    "short": _Effort((), 0, 0.0, 0.0),
    "medium": _Effort((_BRIEFLY,), 2, 3.0, 0.9),
    "long": _Effort((_BRIEFLY, PAPER_PROMPT), 5, 1.4, 0.7),
}


class Composer:
    def __init__(self, image_context: ImageContext, options: CaptionOptions, profile: Profile) -> None:
        self.checker = Checker(Verifier(image_context), profile.calibration or UNCALIBRATED)
        self.openings: list[RecordedDraft] = []
        self.considered: list[Candidate] = []
        self._image_context, self._options, self.profile = image_context, options, profile
        self._sampling = Sampling(options.temperature, options.seed)
        self._drafts: list[RecordedDraft] = []
        self._said: list[Version] = []
        self._dropped: list[Dropped] = []
        self._finish: FinishReason = "stop"

    def compose(self, length: Length) -> Program[Written | None]:
        """None, with nothing said, for a model that cannot be asked what it sees."""
        if self._image_context.flat_color:
            return (yield from self._say_only(blank_caption(self._image_context.flat_color)))
        with closing(self.checker.verifier), ExitStack() as self._open_drafts:
            if not self.profile.calibration and not (yield from self.checker.verifier.is_reliable()):
                return None
            if (opening := (yield from self._open())) is None:
                return (yield from self._say_only(UNCLEAR))
            if not self._fits(opening):
                return (yield from self._say_only(self._shortened(opening), opening))
            yield from self._say(opening)
            if self._finish == "stop":
                yield from self._go_on(opening, _EFFORTS[length])
        return self._written(" ".join(version.text for version in self._said), self._said)

    def judge(self, question: str, answer: str) -> Program[tuple[CheckedObject, ...]]:
        """The things in another method's answer, by the test that `compose` put its own drafts to."""
        verdicts: list[Verdict] = []
        rule = dictation(self._image_context.vocabulary, f" {answer}")
        draft = RecordedDraft(
            self._image_context.ask(question), self._image_context.vocabulary, rule, Sampling()
        )
        with closing(draft), closing(self.checker.verifier):
            while not draft.has_ended:
                is_later = draft.length > 0
                candidate = Candidate((yield from draft.next_sentence()), self.openings, is_later)
                yield from self.checker.ask_about(find_claims(candidate.sentence.text))
                verdicts += self.checker.verdicts(candidate)
        return self.checker.keywords(verdicts)

    def _draft(self, question: str, start: str, boost: Profile) -> RecordedDraft:
        branch, vocabulary = self._image_context.ask(question), self._image_context.vocabulary
        branch.extend(vocabulary.encode_after(start) if start else [])
        lead = start if start == " A" else ""  # the other starts are no part of a caption
        draft = RecordedDraft(branch, vocabulary, BoostRule(boost), self._sampling, lead)
        self._drafts.append(self._open_drafts.enter_context(closing(draft)))
        return draft

    def _open(self) -> Program[Version | None]:
        # The first logits never favour a full stop, so a boosted opening runs on, into false detail.
        unboosted = replace(self.profile, gamma=0)
        self.openings = [
            self._draft(*each, unboosted) for each in _OPENINGS[: None if self.profile.opening else 1]
        ]
        drafted = yield from together([draft.next_sentence() for draft in self.openings])
        candidates = [
            Candidate(sentence, [other for other in self.openings if other is not draft])
            for draft, sentence in zip(self.openings, drafted, strict=True)
        ]
        self.considered += candidates
        for draft in self.openings[1:]:  # the first keeps its question in the cache, for going on
            draft.close()

        # A doubtful subject is let through at first, since its kind may yet be said instead.
        best = yield from self._best_that_fits(candidates, lambda v: self._merit(v, but=_subject(v)))
        if best and (subject := _subject(best)) and subject.confidence < _SURE_OF_THE_SUBJECT:
            best = yield from generalized(best, subject, self._image_context, self.checker.verifier)
        if best and self._merit(best) is None:
            best = yield from self._best_that_fits(candidates, self._merit)
        if best is None:
            self._dropped.append(dropping(drafted[0].text, self.checker.verdicts(candidates[0])))
        return best

    def _merit(self, opening: Version, but: Verdict | None = None) -> float | None:
        passes = all(
            v.confidence >= self.profile.opening_confidence for v in opening.verdicts if v is not but
        )
        return opening_merit(opening) if passes and opening.verdicts else None

    def _go_on(self, opening: Version, effort: _Effort) -> Program[None]:
        drafts = [self._draft(question, f" {opening.text}", self.profile) for question in effort.questions]
        was_kept = dict.fromkeys(drafts, True)
        for _ in range(effort.tries):
            drafts = [draft for draft in drafts if not draft.has_ended]
            drafted = yield from together([draft.next_sentence() for draft in drafts])
            for draft, sentence in zip(drafts, drafted, strict=True):
                candidate = Candidate(sentence, self.openings, is_later=True)
                self.considered.append(candidate)
                if refers_back(sentence.text) and not (was_kept[draft] and len(was_kept) == 1):
                    self._dropped.append(Dropped(sentence.text.strip(), "refers to what was not said"))
                    was_kept[draft] = False
                elif sentence.text.strip():
                    was_kept[draft] = yield from self._add(candidate, effort)
                if self._finish == "length":
                    return

    def _add(self, candidate: Candidate, effort: _Effort) -> Program[bool]:
        said = {verdict.claim.key for version in self._said for verdict in version.verdicts}

        def merit(version: Version) -> float | None:
            passes = all(v.confidence >= self.profile.confidence for v in new_verdicts(version, said))
            score = later_merit(version, said, effort.caution)
            return score if passes and score >= effort.least_merit else None

        best = yield from self.checker.best([candidate], merit)
        if best is None:
            verdicts = self.checker.verdicts(candidate)
            asked = [
                v
                for v in verdicts
                if v.claim.key not in said and v.claim.subject in (None, *self._image_context.answers)
            ]
            self._dropped.append(dropping(candidate.sentence.text, asked))
        elif self._fits(best):
            yield from self._say(best)
        else:
            self._finish = "length"
        return best is not None

    def _best_that_fits(
        self, candidates: Sequence[Candidate], merit: Callable[[Version], float | None]
    ) -> Program[Version | None]:
        """Or the best of all, if none fits."""
        best = yield from self.checker.best(candidates, merit)
        if best is None or self._fits(best):
            return best
        self._finish = "length"
        return (
            yield from self.checker.best(candidates, lambda v: merit(v) if self._fits(v) else None)
        ) or best

    def _fits(self, version: Version) -> bool:
        whole, options = [*self._said, version], self._options
        tokens, characters = sum(len(v.tokens) for v in whole), len(" ".join(v.text for v in whole))
        return tokens <= (options.max_tokens or tokens) and characters <= (options.max_chars or characters)

    def _shortened(self, version: Version) -> str:
        characters = len("".join(token.text for token in version.tokens[: self._options.max_tokens])) + 1
        return sentences.within_limit(version.text, min(characters, self._options.max_chars or characters))

    def _say(self, version: Version) -> Program[None]:
        self._dropped += version.dropped
        self._said.append(version)
        yield Say(version.text if len(self._said) == 1 else f" {version.text}")

    def _say_only(self, text: str, source: Version | None = None) -> Program[Written]:
        text = sentences.within_limit(text, self._options.max_chars or len(text))
        yield Say(text)
        written = self._written(text, [source] if source else [])
        return replace(
            written, objects=tuple(o for o in written.objects if o.name in text.lower()), pieces=()
        )

    def _written(self, text: str, said: Sequence[Version]) -> Written:
        objects = self.checker.keywords(verdict for version in said for verdict in version.verdicts)
        tokens = sum(draft.length for draft in self._drafts)
        return Written(
            text, self._finish, tokens, "grounded", objects, tuple(self._dropped), _pieces(said), checked=True
        )


def _subject(version: Version) -> Verdict | None:
    return next((verdict for verdict in version.verdicts if verdict.claim.thing), None)


def _pieces(said: Sequence[Version]) -> tuple[Piece, ...]:
    """The text, split round the tokens that the boost changed."""
    parts = [
        (" " * (number > 0 and place == 0) + token.text, token.instead_of)
        for number, version in enumerate(said)
        for place, token in enumerate(version.tokens)
    ]
    return tuple(Piece("".join(text for text, _ in run), key) for key, run in groupby(parts, lambda p: p[1]))
