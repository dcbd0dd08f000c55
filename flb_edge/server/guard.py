"""Who may call. Host stops DNS rebinding, Origin stops other sites' pages, and the key stops the network."""

import hmac
import ipaddress
import re
import socket
from collections.abc import Iterable

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from flb_edge.errors import UsageError
from flb_edge.server.limits import Refusal, error_response

_NEED_NO_KEY = ("/", "/page.js", "/health", "/readyz")
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-real-ip", "via")
_SHORTEST_PREFIX = {4: 16, 6: 64}  # one site's network, or one of Docker's
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?")


class Access:
    def __init__(
        self,
        host: str,
        key: str | None,
        hosts: Iterable[str] = (),
        origins: Iterable[str] = (),
        clients: Iterable[str] = (),
    ) -> None:
        self._is_local = host == "localhost" or bool((address := _address(host)) and address.is_loopback)
        self._key = (key or "").strip().encode(errors="replace")
        self._clients = [_network(client) for client in clients]
        if not (self._is_local or self._key or self._clients):
            raise UsageError(
                f"other machines can reach {host!r}, so set FLB_EDGE_API_KEY, --api-key or --allow-client"
            )
        own = () if self._is_local else (host, socket.gethostname(), f"{socket.gethostname()}.local")
        self._names = {_host_name(name) for name in ("localhost", *own, *hosts)} - {""}
        self.origins = [origin.lower().rstrip("/") for origin in origins]

    def check(self, method: str, path: str, headers: Headers, peer: str) -> None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        address = _address(name := _host_name(host))
        if name not in self._names and not (address and (address.is_loopback or not self._is_local)):
            raise Refusal(403, f"the host name {host!r:.80} is not allowed; see --allow-host")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}", *self.origins):
            raise Refusal(403, f"pages from {origin!r:.80} are not allowed; see --allow-origin")
        is_open = (self._is_local and not self._key) or (method in ("GET", "HEAD") and path in _NEED_NO_KEY)
        if is_open or self._is_allowed(peer, headers):
            return
        if not self._key:
            raise Refusal(403, f"requests from {peer} are not allowed; see --allow-client")
        scheme, _, offered = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(
            offered.strip().encode("latin-1"), self._key
        ):
            raise Refusal(
                401,
                "the API key is missing or wrong; send it as Authorization: Bearer KEY, "
                f"or serve with --allow-client {peer}",
            )

    def _is_allowed(self, peer: str, headers: Headers) -> bool:
        """Never through a proxy, whose address stands for all of its callers."""
        address = _address(peer)
        is_direct = not any(name in headers for name in _PROXY_HEADERS)
        return is_direct and address is not None and any(address in network for network in self._clients)


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        try:
            peer, _ = scope["client"] or ("", 0)
            self._access.check(scope["method"], scope["path"], Headers(scope=scope), peer)
        except Refusal as refusal:
            app = error_response(scope["path"], refusal)
        await app(scope, receive, send)


def _host_name(host: str) -> str:
    match = _HOST.fullmatch(host.lower())
    return (match[1] or match[2]).rstrip(".") if match else ""


def _network(text: str) -> ipaddress.IPv4Network | ipaddress.IPv6Network:
    try:
        network = ipaddress.ip_network(text, strict=False)
    except ValueError as error:
        raise UsageError(f"--allow-client takes an IP address or a network, not {text!r}") from error
    if network.prefixlen < (shortest := _SHORTEST_PREFIX[network.version]):
        raise UsageError(f"--allow-client {text} would let in too many: the widest network is /{shortest}")
    return network


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
