"""The grounded method: boost what the picture adds, say the main thing first, and check before saying."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace

from flb_edge.caption import Dropped, FinishReason, Piece
from flb_edge.decoding import objections, sentences
from flb_edge.decoding.boost import cut_off
from flb_edge.decoding.judging import Fault, Judge
from flb_edge.decoding.lengths import PLANS, LengthPlan
from flb_edge.decoding.nouns import singular
from flb_edge.decoding.pen import Pen
from flb_edge.decoding.steps import Program, Rule, Sampling, Say, Scene
from flb_edge.decoding.witness import Witness
from flb_edge.decoding.writing import Written
from flb_edge.options import CaptionOptions, Profile

_OPENING_TRIES = 3
_MOST_WORDS = 104  # beyond this a small model only pads
_REFUSALS_IN_A_ROW = 8
# Left alone, the model dwells on its subject. These turn it to the rest of the picture.
_CUES = (" In the background,", " There is also")
_LAST_CUES = (" The lighting", " The scene")


def _unboosted(beta: float) -> Rule:
    """Not a method of Composer: that cycle would keep each picture in memory until Python next collects."""
    return lambda tokens, logits: cut_off(logits[0], logits[0], beta)


class Composer:
    """The model's context only ever holds what was kept, so nothing can refer to a dropped sentence."""

    def __init__(
        self, scene: Scene, witness: Witness, rule: Rule, options: CaptionOptions, profile: Profile
    ) -> None:
        self._scene, self._rule, self._options, self._profile = scene, rule, options, profile
        self._judge = Judge(witness, keeps_denials=bool(options.prompt), max_chars=options.max_chars)
        self._sampling = Sampling(options.temperature, options.seed)
        self._pens: list[Pen] = []
        self._said: list[str] = []
        self._pieces: list[Piece] = []
        self._dropped: list[Dropped] = []
        self._starts_used: set[str] = set()
        self._dead_ends: defaultdict[tuple[int, ...], set[int]] = defaultdict(set)  # by a sentence's start

    def compose(self, plan: LengthPlan) -> Program[Written | None]:
        """None if not one sentence could be kept."""
        plan = replace(plan, words=min(plan.words, _MOST_WORDS))
        cap = self._options.max_tokens or plan.max_tokens
        finish: FinishReason = "stop"
        if self._profile.opening and not self._options.prompt:
            with closing(self._pen(PLANS["short"].prompt, _unboosted(self._profile.beta))) as pen:
                finish = yield from self._open(pen, cap)
        if finish == "stop" and not plan.is_met_by(self._said):
            with closing(self._pen(self._options.prompt or PLANS["long"].prompt, self._rule)) as pen:
                pen.put("".join(f" {sentence}" for sentence in self._said))
                pen.keep()
                finish = yield from self._elaborate(pen, plan, cap)
        if not self._said:
            return None
        details = tuple(self._judge.seen.values()), tuple(self._dropped), tuple(self._pieces)
        return Written(" ".join(self._said), finish, self._drawn, "grounded", *details)

    @property
    def _drawn(self) -> int:
        return sum(pen.drawn for pen in self._pens)

    def _pen(self, question: str, rule: Rule) -> Pen:
        self._pens.append(Pen(self._scene.ask(question), self._scene.vocabulary, rule, self._sampling))
        return self._pens[-1]

    def _whole_tokens(self, words: Iterable[str]) -> set[int]:
        spellings = (self._scene.vocabulary.encode_after(f" {word}") for word in words)
        return {spelling[0] for spelling in spellings if len(spelling) == 1}

    def _open(self, pen: Pen, cap: int) -> Program[FinishReason]:
        """The model's own short caption. A refused word is taken back, and it goes on with another."""
        self._dead_ends[()] = self._whole_tokens(("In", "The", "This"))  # "The image depicts a scene"
        for _ in range(_OPENING_TRIES):
            fault = yield from self._write(pen, cap)
            was_cut = pen.is_full(cap)
            fault = yield from self._settle(pen, fault, self._profile.opening_confidence)
            if was_cut or (fault and fault.reason == "cut off"):
                return "length"
            if fault is None or (place := pen.stroke_at(fault.at)) == len(pen.strokes):
                break
            self._dead_ends[pen.tokens[:place]].add(pen.tokens[place])
            pen.take_back(place)
        self._dead_ends.clear()
        return "stop"

    def _elaborate(self, pen: Pen, plan: LengthPlan, cap: int) -> Program[FinishReason]:
        cues = [] if self._options.prompt else list(_CUES)
        refusals, is_stuck = 0, False
        while not plan.is_met_by(self._said) and refusals < _REFUSALS_IN_A_ROW:
            if self._drawn >= plan.effort and len(self._said) >= plan.min_sentences:
                break
            said = " ".join(self._said)
            if said and cues and (is_stuck or len(said.split()) > plan.words / 2):
                cue = cues.pop(0)
                pen.put("" if cue.lower().strip(" ,") in said.lower() else cue)
            elif said and refusals:
                pen.put(self._fresh_start())
            fault = yield from self._write(pen, cap)
            if fault and fault.reason == "cut off" and said:
                return "length"
            if pen.strokes:
                fault = yield from self._settle(pen, fault, self._profile.confidence)
                if fault and fault.reason == "cut off":
                    return "length"
                if is_stuck := fault is not None:
                    self._change_the_subject(pen)
            elif pen.ahead is None:
                return "length"
            elif pen.wants_to_stop and said and (self._options.prompt or plan.may_stop_after(self._said)):
                break
            else:  # it would end, or start a paragraph, which is where Markdown and summaries come in
                self._dead_ends[()].add(pen.ahead.token)
                is_stuck = True
            refusals = refusals + 1 if is_stuck else 0
        return "stop"

    def _fresh_start(self) -> str:
        """For when the model is stuck: a thing that has only been named, or else the look of it all."""
        said = f" {' '.join(self._said).lower()}"
        named_once = (seen for noun, seen in self._judge.seen.items() if said.count(noun) == 1)
        surest = sorted(named_once, key=lambda seen: -seen.confidence)
        starts = [*(f" The {seen.name}" for seen in surest), *_LAST_CUES]
        start = next(
            (each for each in starts if each not in self._starts_used and each.lower() not in said), ""
        )
        self._starts_used.add(start)
        return start

    def _write(self, pen: Pen, cap: int) -> Program[Fault | None]:
        """Write to the end of a sentence, or to where it is plainly going wrong."""
        # The answer to a user's prompt may need to say "no dog".
        absent = self._whole_tokens(() if self._options.prompt else self._judge.refused)
        while not pen.is_full(cap):
            if not (yield from pen.draw(absent | self._dead_ends.get(pen.tokens, set()))):
                return None
            if fault := self._judge.early_fault(pen, self._said):
                return fault
        return None if sentences.ends_sentence(pen.text()) else Fault(len(pen.text()), "cut off")

    def _settle(self, pen: Pen, fault: Fault | None, threshold: float) -> Program[Fault | None]:
        """Say the sentence in hand, cut short if need be. Returns the fault that no cut could mend."""
        whole = pen.text()
        first = fault = fault or (yield from self._judge.fault(pen, self._said, threshold))
        while fault:
            if not pen.end_before(fault.at):
                self._dropped.append(Dropped(whole.strip(), fault.reason, fault.sighting))
                return fault
            fault = yield from self._judge.fault(pen, self._said, threshold)
        if first:
            self._dropped.append(
                Dropped(whole[len(pen.text()) - 1 :].strip(" ,"), first.reason, first.sighting)
            )
        yield from self._say(pen)
        return None

    def _change_the_subject(self, pen: Pen) -> None:
        """Take the sentence back, and bar the way in which it began."""
        place = min(pen.stroke_at(objections.subject_at(pen.text())), len(pen.strokes) - 1)
        word = singular(self._scene.vocabulary.decode([pen.tokens[place]]).strip())
        self._dead_ends[pen.tokens[:place]] |= {pen.tokens[place], *self._whole_tokens([word, f"{word}s"])}
        pen.take_back()

    def _say(self, pen: Pen) -> Program[None]:
        sentence = sentences.closed(sentences.as_prose(pen.text()))
        spaced = f" {sentence}" if self._said else sentence
        self._pieces += pen.pieces(spaced)
        self._said.append(sentence)
        pen.keep()
        yield Say(spaced)
