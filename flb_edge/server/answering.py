"""Takes one request through the queue and the model, and stops as soon as its client hangs up."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, suppress

from starlette.requests import ClientDisconnect, Request
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from flb_edge.errors import EngineError, FLBError
from flb_edge.runtime.supervisor import Restart
from flb_edge.server import limits
from flb_edge.server.exchange import Exchange
from flb_edge.server.limits import Refusal, error_body, error_response, json_response
from flb_edge.server.worker import Worker

_log = logging.getLogger("flb_edge")


class Answering:
    """An ASGI app, since a Starlette endpoint goes on working when its client has gone."""

    def __init__(self, worker: Worker, read: Callable[[Request, bytes], Awaitable[Exchange]]) -> None:
        self._worker, self._read = worker, read

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            with self._worker.place() as hold, suppress(ClientDisconnect):
                exchange = await self._read(request, await _read_body(request, hold))
                answer = asyncio.ensure_future(self._answer(exchange, request, send))
                hang_up = asyncio.ensure_future(receive())  # after the body, nothing else can arrive
                try:
                    await asyncio.wait([answer, hang_up], return_when=asyncio.FIRST_COMPLETED)
                finally:
                    answer.cancel()
                    hang_up.cancel()
                with suppress(asyncio.CancelledError):
                    await answer
        except Exception as error:
            await error_response(scope["path"], _reported(error))(scope, receive, send)

    async def _answer(self, exchange: Exchange, request: Request, send: Send) -> None:
        result = None
        if exchange.job is not None:
            async with aclosing(self._worker.run(exchange.job)) as events:
                async for result in events:
                    # Headers wait for the first piece, so that a failure before it gets its own status.
                    if exchange.streams and _is_piece(result):
                        parts = _stream(exchange, result, events, request.url.path)
                        return await _send_stream(exchange, parts, send)
        if exchange.streams and result is not None:  # a stop string left nothing to say
            return await _send_stream(exchange, _stream(exchange, result, events, request.url.path), send)
        await json_response(exchange.whole(result))(request.scope, request.receive, send)


def _is_piece(event: object) -> bool:
    return isinstance(event, str | tuple)


async def _send_stream(exchange: Exchange, parts: AsyncIterator[str], send: Send) -> None:
    headers = {"Cache-Control": "no-store"}
    await StreamingResponse(parts, 200, headers, exchange.stream_type).stream_response(send)


async def _stream(
    exchange: Exchange, event: object, later: AsyncIterator[object], path: str
) -> AsyncIterator[str]:
    yield exchange.opening()
    try:
        while _is_piece(event):
            yield exchange.piece(event)
            event = await anext(later)
        if isinstance(event, Restart):  # the CPU might word it differently, and text cannot be taken back
            raise EngineError("the GPU failed in the middle of a streamed answer")
        yield exchange.ending(event)
    except Exception as error:
        yield exchange.failure(error_body(path, _reported(error)))


async def _read_body(request: Request, hold: Callable[[int], None]) -> bytes:
    too_large = Refusal(413, f"the request is too large: the limit is {limits.BODY_BYTES >> 20} MiB")
    if int(request.headers.get("content-length", 0)) > limits.BODY_BYTES:
        raise too_large

    async def read() -> bytes:
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > limits.BODY_BYTES:
                raise too_large
            hold(len(chunk))
        return bytes(body)

    try:
        return await asyncio.wait_for(read(), limits.UPLOAD_SECONDS)
    except asyncio.TimeoutError as error:
        raise Refusal(408, f"the request did not arrive within {limits.UPLOAD_SECONDS} s") from error


def _reported(error: Exception) -> FLBError:
    """Our own failures go to the log. Their causes may name files, which is not a client's business."""
    if isinstance(error, FLBError) and limits.status_of(error) < 500:
        return error
    _log.error("a request failed: %s", error if isinstance(error, FLBError) else repr(error))
    return FLBError("the server could not answer; its log has the cause, and a retry may work")
