"""The next reply in a conversation. It is read afresh each time, so nothing of another can reach it."""

from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import TYPE_CHECKING

from flb_edge.decoding.interface import Say
from flb_edge.decoding.messages import Message
from flb_edge.decoding.methods import describe, plan_for
from flb_edge.decoding.replies import answer, answer_verbatim
from flb_edge.decoding.text.output_format import OutputFormat
from flb_edge.decoding.text.stops import until
from flb_edge.decoding.writing import Written
from flb_edge.errors import InputError, UsageError
from flb_edge.media.images import WORKING_SIDE, load_image
from flb_edge.options import MAX_PROMPT_CHARACTERS, CaptionOptions, Profile

if TYPE_CHECKING:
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
    *earlier, last = messages
    options = replace(options, prompt=last.text if last.text.strip() else None)
    if options.prompt is None and not form.verbatim:
        if not last.images:
            raise InputError("the last message is empty")
        last = Message("user", [*last.images, plan_for(options).prompt])
    images = [image for message in messages for image in message.images]
    with ExitStack() as stack:
        image_context = (
            model.open_image(load_image(images[0], max_side=WORKING_SIDE), options.detail)
            if len(images) == 1
            else None
        )
        context = stack.enter_context(closing(image_context or model.prompt_context()))
        prompt = model.prompts.read(
            [*earlier, last], options.detail, image_context.picture() if image_context else None
        )
        branch = context.begin(prompt)
        yield prompt
        is_prose = not (form.schema or form.verbatim)
        if image_context and not earlier and is_prose:
            program = describe(image_context, options, profile)
        elif options.method in ("vcd", "icd", "m3id"):
            raise UsageError(f"{options.method} answers only a single message with one image, in prose")
        elif not is_prose:
            program = answer_verbatim(branch, model.prompts.vocabulary, options, form)
        else:
            program = answer(branch, model.prompts.vocabulary, options)
        yield from until(stack.enter_context(closing(model.run(program))), form.stop)
