"""Our own endpoints: an image in, and out what `caption --json` or `explain --json` prints."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from flb_edge import pages
from flb_edge.decoding.messages import Message
from flb_edge.decoding.text.languages import in_english
from flb_edge.errors import UsageError
from flb_edge.media.images import load_image
from flb_edge.options import CaptionOptions
from flb_edge.results import Caption
from flb_edge.runtime.explanation import Explanation, explain
from flb_edge.runtime.session import Session
from flb_edge.runtime.supervisor import Job
from flb_edge.server.exchange import Exchange, Json, Service, line
from flb_edge.server.limits import check_images, served

_SETTINGS = {
    **dict.fromkeys(("prompt", "length", "method", "detail"), str),
    **dict.fromkeys(("max_tokens", "max_chars", "seed"), int),
    **dict.fromkeys(("temperature", "confidence"), float),
}


class Captioning(Exchange):
    def __init__(self, name: str, image: bytes, settings: Mapping[str, str], service: Service) -> None:
        check_images([image])
        self.streams = settings.get("stream", "").lower() in ("1", "true")
        self._head: Json = {"file": name}
        options = _options(settings, service.defaults)
        if options.prompt:
            (asked,), warning = in_english([Message("user", [options.prompt])], service.model)
            options = replace(options, prompt=asked.text)
            self._head |= {"warning": warning} if warning else {}
        self.job = self._job_for(image, options)

    def _job_for(self, image: bytes, options: CaptionOptions) -> Job[object] | None:
        return partial(Session.write, image=image, options=options, streaming=self.streams)

    def whole(self, result: Any) -> Json:
        return self._head | (result.as_json() if isinstance(result, Caption) else asdict(result))

    def piece(self, event: str | tuple[str, str]) -> str:
        return line({"text": event} if isinstance(event, str) else {"side": event[0], "text": event[1]})


class Explaining(Captioning):
    def _job_for(self, image: bytes, options: CaptionOptions) -> Job[object]:
        return partial(explain, image=image, options=options)


class Comparing(Explaining):
    """For the page, which shows what a saved one does."""

    def whole(self, result: Explanation) -> Json:
        return {"html": pages.render("comparison.html", explanation=result)}


class Previewing(Captioning):
    """For the page, when the browser cannot read the photo's format."""

    def _job_for(self, image: bytes, options: CaptionOptions) -> None:
        self._preview = pages.data_url(load_image(image, max_side=pages.PHOTO_SIDE))

    def whole(self, result: None) -> Json:
        return {"image": self._preview}


def _options(settings: Mapping[str, str], defaults: CaptionOptions) -> CaptionOptions:
    chosen: Json = {}
    for name in settings.keys() & _SETTINGS.keys():
        try:
            chosen[name] = _SETTINGS[name](settings[name])
        except ValueError as error:
            raise UsageError(f"{name} must be a number, not {settings[name]!r:.40}") from error
    return served(replace(defaults, **chosen))
