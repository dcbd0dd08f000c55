"""The paper's look inside captions: where false objects fall, how sentences start, and the model's doubt."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from flb_edge.evaluation.runs import Result
from flb_edge.evaluation.scorers.chair import Chair

BIN_WORDS = 20


@dataclass(frozen=True)
class Profile:
    """Keyed by whether the mentions are true."""

    per_100_words: dict[bool, list[tuple[float, float]]]  # (position in words, mentions)
    entropies: dict[bool, list[float]]
    starts_with_the: float  # percent of sentences


def profile(chair: Chair, results: Sequence[Result]) -> Profile:
    words: Counter[int] = Counter()
    mentions: Counter[tuple[bool, int]] = Counter()
    entropies: dict[bool, list[float]] = {True: [], False: []}
    starts: list[str] = []
    for result in results:
        text = result.answers[0]
        words.update(position // BIN_WORDS for position in range(len(text.split())))
        starts += re.findall(r"(?:^|[.!?]\s+|\n)[\W\d]*(\w+)", text)
        for mention in chair.words.mentions(text):
            is_true = mention.name in chair.labels[result.id].truth
            position = len(text[: mention.start + 1].split()) - 1
            mentions[is_true, position // BIN_WORDS] += 1
            entropies[is_true] += result.entropy[position : position + 1]
    # The last few words of the longest captions would be mostly noise.
    bins = [index for index in sorted(words) if words[index] >= words[0] / 5]
    rates = {
        is_true: [
            ((index + 0.5) * BIN_WORDS, 100 * mentions[is_true, index] / words[index]) for index in bins
        ]
        for is_true in (True, False)
    }
    return Profile(rates, entropies, 100 * starts.count("The") / max(1, len(starts)))
