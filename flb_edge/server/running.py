"""Listens, loads the model, and serves until a signal."""

import asyncio
import logging
import socket
from collections.abc import Callable
from contextlib import closing

import uvicorn

from flb_edge.errors import FLBError
from flb_edge.runtime.supervisor import Supervisor
from flb_edge.server.app import build_app
from flb_edge.server.exchange import Service
from flb_edge.server.guard import Access
from flb_edge.server.worker import Worker


def listen(host: str, port: int) -> socket.socket:
    """Before the model is fetched or loaded, so that a port in use is reported at once."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise FLBError(f"cannot listen on {host} port {port}: {error.strerror}") from error


def serve(
    listener: socket.socket,
    model: Supervisor,
    service: Service,
    access: Access,
    idle: float | None,
    announce: Callable[[str], None],
) -> None:
    async def run(worker: Worker) -> None:
        app = build_app(worker, model.files, await worker.warm_up(), service, access)
        config = uvicorn.Config(
            app, lifespan="off", ws="none", log_config=None, proxy_headers=False, timeout_graceful_shutdown=1
        )
        host, port = listener.getsockname()[:2]
        announce(f"serving {model.files.name} at http://{f'[{host}]' if ':' in host else host}:{port}")
        await uvicorn.Server(config).serve([listener])

    for library in ("uvicorn", "python_multipart"):  # they log every malformed or interrupted request
        logging.getLogger(library).addHandler(logging.NullHandler())
    with closing(Worker(model, idle)) as worker:
        asyncio.run(run(worker))
