"""Plain and grounded captions of one photo, and the reasons why they differ."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace

from flb_edge.captioner import Captioner
from flb_edge.decoding.methods import describe
from flb_edge.decoding.nouns import find_things
from flb_edge.decoding.sentences import split_sentences
from flb_edge.decoding.steps import Program, Say, Scene
from flb_edge.decoding.witness import Witness
from flb_edge.decoding.writing import Written
from flb_edge.media.images import WORKING_SIDE, ImageSource, load_image
from flb_edge.options import CaptionOptions, Method

# Grounded first, so that it meets the cache as it does in `caption`, and reads the same.
_METHODS: tuple[Method, ...] = ("grounded", "plain")


@dataclass(frozen=True)
class Explanation:
    plain: Written  # its objects are checked afterwards, for comparison; nothing was dropped
    grounded: Written
    model: str


def explain(
    captioner: Captioner, image: ImageSource, options: CaptionOptions
) -> Generator[tuple[Method, str] | Explanation, None, None]:
    """The pieces of each caption as they are written, and then the explanation."""
    written: dict[Method, Written] = {}
    with captioner.exclusive():
        model = captioner.model
        with closing(model.look(load_image(image, max_side=WORKING_SIDE), options.detail)) as scene:
            for method in _METHODS:
                program = describe(scene, replace(options, method=method), captioner.profile)
                with closing(model.run(program)) as events:
                    for event in events:
                        if isinstance(event, Say):
                            yield method, event.text
                        else:
                            written[method] = event
            if written["grounded"].objects:  # or the check did not apply
                *_, checked = model.run(_checked(scene, written["plain"]))
                assert isinstance(checked, Written)
                written["plain"] = checked
    yield Explanation(written["plain"], written["grounded"], captioner.files.name)


def _checked(scene: Scene, plain: Written) -> Program[Written]:
    things = [thing for sentence in split_sentences(plain.text) for thing in find_things(sentence)]
    phrases = {thing.noun: thing.phrase for thing in reversed(things)}
    with closing(Witness(scene)) as witness:
        sightings = yield from witness.sightings(reversed(phrases.values()))
    return replace(plain, objects=tuple(sightings))
