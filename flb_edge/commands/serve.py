"""flb-edge serve"""

from typing import Any

import click

from flb_edge.commands import shared
from flb_edge.commands.console import tell
from flb_edge.errors import FLBError
from flb_edge.options import CaptionOptions, Length


@click.command(cls=shared.Sectioned)
@click.option(
    "--host",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on. Any but loopback needs a key or --allow-client.",
)
@click.option("--port", type=click.IntRange(0, 65535), default=8351, show_default=True)
@click.option(
    "--api-key",
    envvar="FLB_EDGE_API_KEY",
    show_envvar=True,
    help="A key that clients must send as a bearer token.",
)
@click.option("--allow-host", multiple=True, metavar="NAME", help="A further host name for this server.")
@click.option(
    "--allow-client", multiple=True, metavar="ADDRESS", help="An IP address or network that needs no key."
)
@click.option("--allow-origin", multiple=True, metavar="URL", help="A site whose pages may call the server.")
@click.option(
    "--idle",
    type=click.FloatRange(0, 10**7),
    metavar="SECONDS",
    help="Unload the model when unused for so long.",
)
@click.option(
    "--max-images",
    type=click.IntRange(1),
    default=16,
    show_default=True,
    help="The most images that the model reads for a request. It keeps those that differ.",
)
@click.option("--length", type=shared.choice(Length), help="The length for requests that name none.")
@shared.conversation_options
@shared.decoding_options
@shared.model_options
def serve(host: str, port: int, idle: float | None, max_images: int, **given: Any) -> None:
    """Serve the OpenAI and Ollama APIs, and a page to try them."""
    try:
        from flb_edge.server import running
        from flb_edge.server.exchange import Service
        from flb_edge.server.guard import Access
    except ImportError as error:
        raise FLBError("serving needs the serve extra: install flb-edge[serve]") from error

    options = shared.settings_from(CaptionOptions, given)
    access = Access(host, given["api_key"], given["allow_host"], given["allow_origin"], given["allow_client"])
    with running.listen(host, port) as listener, shared.open_model(given) as model:
        running.serve(
            listener, model, Service(model.files.name, options, max_images), access, idle, announce=tell
        )
