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
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?")


class Access:
    def __init__(
        self, host: str, key: str | None, hosts: Iterable[str] = (), origins: Iterable[str] = ()
    ) -> None:
        self._is_local = host == "localhost" or bool((address := _address(host)) and address.is_loopback)
        self._key = (key or "").strip().encode(errors="replace")
        if not self._is_local and not self._key:
            raise UsageError(f"other machines can reach {host!r}, so set FLB_EDGE_API_KEY or give --api-key")
        own = () if self._is_local else (host, socket.gethostname(), f"{socket.gethostname()}.local")
        self._names = {_host_name(name) for name in ("localhost", *own, *hosts)} - {""}
        self.origins = [origin.lower().rstrip("/") for origin in origins]

    def check(self, method: str, path: str, headers: Headers) -> None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        address = _address(name := _host_name(host))
        if name not in self._names and not (address and (address.is_loopback or not self._is_local)):
            raise Refusal(403, f"the host name {host!r:.80} is not allowed; see --allow-host")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}", *self.origins):
            raise Refusal(403, f"pages from {origin!r:.80} are not allowed; see --allow-origin")
        if self._key and not (method in ("GET", "HEAD") and path in _NEED_NO_KEY):
            scheme, _, offered = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(
                offered.strip().encode("latin-1"), self._key
            ):
                raise Refusal(401, "the API key is missing or wrong; send it as Authorization: Bearer KEY")


class Guard:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        try:
            self._access.check(scope["method"], scope["path"], Headers(scope=scope))
        except Refusal as refusal:
            app = error_response(scope["path"], refusal)
        await app(scope, receive, send)


def _host_name(host: str) -> str:
    match = _HOST.fullmatch(host.lower())
    return (match[1] or match[2]).rstrip(".") if match else ""


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
