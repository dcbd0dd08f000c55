"""Ollama's generate and chat."""

from abc import abstractmethod
from datetime import datetime, timezone

from flb_edge.errors import InputError
from flb_edge.server.exchange import (
    ANY_OBJECT,
    Exchange,
    Json,
    ServedReply,
    Service,
    field,
    line,
    options_from,
    reply_job,
)
from flb_edge.store.gguf_files import ModelFiles


class _Ollama(Exchange):
    def __init__(self, request: Json, service: Service) -> None:
        # Ollama streams unless told not to, but PhotoPrism then keeps only the last line. One line that
        # holds everything is a valid stream, and suits both kinds of client.
        self.streams = bool(field(request, "stream", bool))
        self._model = service.model
        settings = field(request, "options", dict) or {}
        cap = field(settings, "num_predict", int)
        options = options_from(request | settings, service.defaults, cap if cap and cap > 0 else None)
        messages, schema = self.read_messages(request), _schema(request.get("format"))
        self.job = (
            reply_job(messages, service, options, schema, settings.get("stop"), self.streams)
            if messages
            else None
        )

    @abstractmethod
    def read_messages(self, request: Json) -> list[object]:
        """None at all only asks for the model to be loaded."""

    @abstractmethod
    def saying(self, text: str) -> Json: ...

    def whole(self, result: ServedReply | None) -> Json:
        if result is None:
            return self._chunk("") | {"done": True, "done_reason": "load"}
        details = {
            "done": True,
            "done_reason": "length" if result.is_cut_off else "stop",
            "total_duration": int(result.seconds * 1e9),
            "prompt_eval_count": result.prompt_tokens,
            "eval_count": result.tokens,
        }
        return self._chunk(result.text) | details | result.details()

    def piece(self, event: str) -> str:
        return line(self._chunk(event))

    def ending(self, result: ServedReply) -> str:
        return line(self.whole(result) | self.saying(""))

    def _chunk(self, text: str) -> Json:
        now = datetime.now(timezone.utc).isoformat()
        return {"model": self._model, "created_at": now, **self.saying(text), "done": False}


class Generate(_Ollama):
    def read_messages(self, request: Json) -> list[object]:
        asked = {"role": "user", "content": field(request, "prompt", str), "images": request.get("images")}
        system = {"role": "system", "content": field(request, "system", str)}
        return [system, asked] if asked["content"] or asked["images"] else []

    def saying(self, text: str) -> Json:
        return {"response": text}


class Chat(_Ollama):
    def read_messages(self, request: Json) -> list[object]:
        messages = request.get("messages") or []
        if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
            raise InputError("the messages must be a list of objects")
        # Home Assistant also puts these two where Ollama ignores them. They count unless they are repeats.
        if request.get("images") and not any(message.get("images") for message in messages):
            *earlier, last = messages or [{"role": "user"}]
            messages = [*earlier, last | {"images": request["images"]}]
        if messages and not any(message.get("role") == "system" for message in messages):
            return [{"role": "system", "content": request.get("system")}, *messages]
        return messages

    def saying(self, text: str) -> Json:
        return {"message": {"role": "assistant", "content": text}}


def model_card(files: ModelFiles, context: int) -> Json:
    """Serves as an entry of /api/tags, and as the answer of /api/show."""
    stats = [path.stat() for path in (files.model, files.projector)]
    return {
        "name": files.name,
        "model": files.name,
        "modified_at": datetime.fromtimestamp(stats[0].st_mtime, timezone.utc).isoformat(),
        "size": sum(stat.st_size for stat in stats),
        "details": {"format": "gguf"},
        "model_info": {"general.architecture": "flb", "flb.context_length": context},
        "capabilities": ["completion", "vision"],
    }


def running_models(card: Json, context: int, device: str | None) -> Json:
    """The answer of /api/ps."""
    state = {"context_length": context, "size_vram": 0 if device == "cpu" else card["size"]}
    return {"models": [] if device is None else [card | state]}


def _schema(form: object) -> Json | None:
    if isinstance(form, dict):
        return form or ANY_OBJECT
    if form not in (None, "", "json"):
        raise InputError('format must be "json" or a JSON schema')
    return ANY_OBJECT if form else None
