"""Plain and grounded captions of one photo, and the reasons why they differ."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace

from PIL import Image

from flb_edge.captioner import Captioner
from flb_edge.decoding.methods import describe
from flb_edge.decoding.nouns import find_things
from flb_edge.decoding.sentences import split_sentences
from flb_edge.decoding.steps import Program, Scene
from flb_edge.decoding.witness import Witness
from flb_edge.decoding.writing import Written
from flb_edge.options import CaptionOptions, Profile


@dataclass(frozen=True)
class Explanation:
    plain: Written  # its objects are checked afterwards, for comparison; nothing was dropped
    grounded: Written
    model: str


def explain(
    captioner: Captioner, image: Image.Image, options: CaptionOptions
) -> Generator[Explanation, None, None]:
    with captioner.exclusive(), closing(captioner.model.look(image, options.detail)) as scene:
        *_, both = captioner.model.run(_both(scene, options, captioner.profile))
    assert isinstance(both, tuple)
    yield Explanation(both[0], both[1], captioner.files.name)


def _both(scene: Scene, options: CaptionOptions, profile: Profile) -> Program[tuple[Written, Written]]:
    # First, so that it meets the cache as it does in `caption`, and reads the same.
    grounded = yield from describe(scene, replace(options, method="grounded"), profile)
    plain = yield from describe(scene, replace(options, method="plain"))
    if not grounded.objects:  # the check did not apply
        return plain, grounded
    things = [thing for sentence in split_sentences(plain.text) for thing in find_things(sentence)]
    phrases = {thing.noun: thing.phrase for thing in reversed(things)}
    with closing(Witness(scene)) as witness:
        sightings = yield from witness.sightings(reversed(phrases.values()))
    return replace(plain, objects=tuple(sightings)), grounded
