"""The routes."""

from collections.abc import Awaitable, Callable
from importlib.metadata import version
from importlib.resources import files
from typing import get_args

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message

from flb_edge import pages
from flb_edge.errors import InputError
from flb_edge.options import Length
from flb_edge.server import native, ollama, openai
from flb_edge.server.answering import Answering
from flb_edge.server.exchange import Exchange, Json, Service, read_json
from flb_edge.server.guard import Access, Guard
from flb_edge.server.limits import Refusal, error_response, json_response
from flb_edge.server.worker import Worker
from flb_edge.store.gguf_files import ModelFiles

_PAGE_HEADERS = {"Content-Security-Policy": "frame-ancestors 'none'", "X-Content-Type-Options": "nosniff"}


def build_app(worker: Worker, model: ModelFiles, context: int, service: Service, access: Access) -> ASGIApp:
    def chatting(kind: Callable[[Json, Service], Exchange]) -> Answering:
        def read(request: Request, body: bytes) -> Awaitable[Exchange]:
            return run_in_threadpool(lambda: kind(read_json(body), service))

        return Answering(worker, read)

    def uploading(kind: type[native.Captioning]) -> Answering:
        async def read(request: Request, body: bytes) -> Exchange:
            name, image, settings = await _read_upload(request, body)
            return await run_in_threadpool(kind, name, image, settings, service)

        return Answering(worker, read)

    async def health(request: Request) -> Response:
        device = worker.device
        state = {"loaded": device is not None, "device": device, "requests": worker.requests}
        return json_response({"status": "ok", **state})

    async def running(request: Request) -> Response:
        return json_response(ollama.running_models(ollama_card, context, worker.device))

    openai_card, ollama_card = openai.model_card(model.name, context), ollama.model_card(model, context)
    props = {"modalities": {"vision": True}, "default_generation_settings": {"n_ctx": context}}
    page = pages.render("try.html", lengths=get_args(Length), length=service.defaults.length or "medium")
    script = (files(pages) / "try.js").read_bytes()
    routes = [
        Route("/v1/chat/completions", chatting(openai.ChatCompletion), methods=["POST"]),
        Route("/v1/responses", chatting(openai.Response), methods=["POST"]),
        Route("/api/generate", chatting(ollama.Generate), methods=["POST"]),
        Route("/api/chat", chatting(ollama.Chat), methods=["POST"]),
        Route("/caption", uploading(native.Captioning), methods=["POST"]),
        Route("/explain", uploading(native.Explaining), methods=["POST"]),
        Route("/page/comparison", uploading(native.Comparing), methods=["POST"]),
        Route("/page/preview", uploading(native.Previewing), methods=["POST"]),
        Route("/api/ps", running),
        Route("/health", health),
        Route("/readyz", health),
        _fixed("/v1/models", json_response({"object": "list", "data": [openai_card]})),
        _fixed("/v1/models/{name:path}", json_response(openai_card)),
        _fixed("/props", json_response(props)),
        _fixed("/api/tags", json_response({"models": [ollama_card]})),
        _fixed("/api/show", json_response(ollama_card), "POST"),
        _fixed("/api/pull", json_response({"status": "success"}), "POST"),  # every name is already served
        _fixed("/api/version", json_response({"version": version("flb-edge")})),
        _fixed("/", Response(page, 200, _PAGE_HEADERS, "text/html")),
        _fixed("/page.js", Response(script, 200, _PAGE_HEADERS, "text/javascript")),
    ]
    guarded = Guard(Starlette(routes=routes, exception_handlers={HTTPException: _no_such_route}), access)
    # Outside the guard, since a browser asks for leave without the key.
    return CORSMiddleware(guarded, access.origins, ["GET", "POST"], ["*"]) if access.origins else guarded


def _fixed(path: str, response: Response, method: str = "GET") -> Route:
    async def endpoint(request: Request) -> Response:
        return Response(response.body, headers=response.headers)  # a copy, since CORS adds to the headers

    return Route(path, endpoint, methods=[method])


async def _no_such_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return error_response(request.url.path, Refusal(error.status_code, error.detail.lower()))


async def _read_upload(request: Request, body: bytes) -> tuple[str, bytes, dict[str, str]]:
    """The image's name and contents, and the settings: from the body itself, or from a form with one file."""
    settings = dict(request.query_params)
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return "-", body, settings

    async def replay() -> Message:
        return {"type": "http.request", "body": body}

    try:
        async with Request(request.scope, replay).form(max_files=1, max_fields=32) as form:
            settings |= {name: value for name, value in form.items() if isinstance(value, str)}
            for value in form.values():
                if isinstance(value, UploadFile):
                    return value.filename or "-", await value.read(), settings
    except (HTTPException, MultiPartException, ValueError) as error:
        raise InputError("the form is damaged, or holds more than one file") from error
    raise InputError("the form holds no file")
