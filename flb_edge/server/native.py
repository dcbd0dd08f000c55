"""Our own endpoints: an image in, and out what `caption --json` or `explain --json` prints."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import partial

from flb_edge.errors import UsageError
from flb_edge.options import CaptionOptions
from flb_edge.results import Caption
from flb_edge.runtime.explanation import Explanation, explain
from flb_edge.runtime.session import Session
from flb_edge.server.exchange import Exchange, Json, line
from flb_edge.server.limits import check_images, served

_SETTINGS = {
    **dict.fromkeys(("prompt", "length", "method", "detail"), str),
    **dict.fromkeys(("max_tokens", "max_chars", "seed"), int),
    **dict.fromkeys(("temperature", "confidence"), float),
}


class Captioning(Exchange):
    def __init__(
        self, name: str, image: bytes, settings: Mapping[str, str], defaults: CaptionOptions
    ) -> None:
        check_images([image])
        self.streams = settings.get("stream", "").lower() in ("1", "true")
        self._name, self._options = name, _options(settings, defaults)
        self.job = partial(Session.write, image=image, options=self._options, streaming=self.streams)

    def whole(self, result: Caption | Explanation) -> Json:
        return {"file": self._name, **(result.as_json() if isinstance(result, Caption) else asdict(result))}

    def piece(self, event: str | tuple[str, str]) -> str:
        return line({"text": event} if isinstance(event, str) else {"side": event[0], "text": event[1]})


class Explaining(Captioning):
    def __init__(
        self, name: str, image: bytes, settings: Mapping[str, str], defaults: CaptionOptions
    ) -> None:
        super().__init__(name, image, settings, defaults)
        self.job = partial(explain, image=image, options=self._options)


def _options(settings: Mapping[str, str], defaults: CaptionOptions) -> CaptionOptions:
    chosen: Json = {}
    for name in settings.keys() & _SETTINGS.keys():
        try:
            chosen[name] = _SETTINGS[name](settings[name])
        except ValueError as error:
            raise UsageError(f"{name} must be a number, not {settings[name]!r:.40}") from error
    return served(replace(defaults, **chosen))
