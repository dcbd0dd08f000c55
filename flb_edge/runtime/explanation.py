"""Plain and grounded captions of one photo, and the reasons why they differ."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace

from flb_edge.decoding.grounded.composer import Composer
from flb_edge.decoding.interface import Say
from flb_edge.decoding.methods import describe, ground, plan_for
from flb_edge.decoding.writing import Written
from flb_edge.media.images import WORKING_SIDE, ImageSource, load_image
from flb_edge.options import CaptionOptions, Method
from flb_edge.runtime.session import Session


@dataclass(frozen=True)
class Explanation:
    plain: Written  # its objects are checked afterwards, by the same test; nothing was dropped
    grounded: Written
    model: str


def explain(
    session: Session, image: ImageSource, options: CaptionOptions
) -> Generator[tuple[Method, str] | Explanation, None, None]:
    """The pieces of each caption as they are written, and then the explanation."""
    with session.exclusive():
        model = session.model
        with closing(
            model.open_image(load_image(image, max_side=WORKING_SIDE), options.detail)
        ) as image_context:
            grounded, plain = (replace(options, method=method) for method in ("grounded", "plain"))
            # Grounded first, so that it meets the cache as it does in `caption`, and reads the same.
            composer = Composer(image_context, grounded, grounded.over(session.profile))
            ours = yield from _told("grounded", model.run(ground(composer, image_context, grounded)))
            theirs = yield from _told("plain", model.run(describe(image_context, plain)))
            if ours.method == "grounded":
                *_, objects = model.run(composer.judge(plan_for(plain).prompt, theirs.text))
                assert isinstance(objects, tuple)
                theirs = replace(theirs, objects=objects)
    yield Explanation(theirs, ours, session.files.name)


def _told(
    side: Method, events: Generator[Say | Written, None, None]
) -> Generator[tuple[Method, str], None, Written]:
    with closing(events):
        for event in events:
            if isinstance(event, Say):
                yield side, event.text
    assert isinstance(event, Written)
    return event
