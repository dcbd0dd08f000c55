"""The next reply in a conversation. It is read afresh each time, so nothing of another can reach it."""

from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import TYPE_CHECKING

from flb_edge.decoding.grounded.answers import checked_answer
from flb_edge.decoding.interface import Say, View
from flb_edge.decoding.messages import Message, about_the_newest
from flb_edge.decoding.methods import as_flb, describe, plan_for
from flb_edge.decoding.replies import answer, answer_verbatim
from flb_edge.decoding.text.output_format import OutputFormat
from flb_edge.decoding.text.stops import ending_at, until
from flb_edge.decoding.writing import Written
from flb_edge.errors import InputError, UsageError
from flb_edge.media.images import WORKING_SIDE, load_media
from flb_edge.options import MAX_PROMPT_CHARACTERS, CaptionOptions, Profile

if TYPE_CHECKING:
    from flb_edge.engine.image_context import ImageContext
    from flb_edge.engine.model import Model
    from flb_edge.engine.prompt import Prompt


def check_length(messages: Sequence[Message]) -> None:
    if sum(len(message.text) + 1 for message in messages) > MAX_PROMPT_CHARACTERS:
        raise InputError(f"the messages are too long: the limit is {MAX_PROMPT_CHARACTERS:,} characters")


def reply(
    model: "Model", messages: Sequence[Message], options: CaptionOptions, form: OutputFormat, profile: Profile
) -> Generator["Prompt | Say | Written", None, None]:
    """The conversation as the model reads it, what the model says, and then the whole."""
    check_length(messages)
    is_grounded = options.method == "grounded" and not form.verbatim
    *earlier, last = about_the_newest(messages) if is_grounded else messages
    options = replace(options, prompt=last.text if last.text.strip() else None)
    if options.prompt is None and not form.verbatim:
        if not last.images:
            raise InputError("the last message is empty")
        last = Message("user", [*last.images, plan_for(options).prompt])
    is_prose = not (form.schema or form.verbatim)
    sources = [image for message in (*earlier, last) for image in message.images]
    with ExitStack() as stack:
        images: list[ImageContext] = []
        for source in sources:
            image = model.open_image(load_media(source, max_side=WORKING_SIDE, copy=False), options.detail)
            images.append(stack.enter_context(closing(image)))
            if len(sources) > 1:
                image.release_pixels([View()])
        context = images[0] if len(images) == 1 else stack.enter_context(closing(model.prompt_context()))
        prompt = model.prompts.read([*earlier, last], [image.picture() for image in images])
        branch = context.begin(prompt)
        yield prompt
        if len(images) == 1 and not earlier and is_prose:
            program = describe(images[0], options, profile)
        elif options.method in ("vcd", "icd", "m3id"):
            raise UsageError(f"{options.method} answers only a single message with one image, in prose")
        else:
            profile = options.over(profile)
            drafting = as_flb(options, profile) if options.method == "grounded" else options
            vocabulary = model.prompts.vocabulary
            program = (
                answer(branch, vocabulary, drafting)
                if is_prose
                else answer_verbatim(branch, vocabulary, drafting, form)
            )
            if is_grounded and images:
                program = checked_answer(program, images, options, profile, form.schema)
        if is_prose:
            program = ending_at(program, form.stop, model.prompts.vocabulary)
        yield from until(stack.enter_context(closing(model.run(program))), form.stop)
