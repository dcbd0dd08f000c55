"""What one request may cost, and how a request is refused."""

import json
from collections.abc import Sequence

from starlette.responses import Response

from flb_edge.errors import FLBError, InputError, UsageError
from flb_edge.media.images import count_pixels
from flb_edge.options import CaptionOptions

BODY_BYTES = 96 * 2**20  # a phone's largest photo, in base64
HELD_BYTES = 3 * BODY_BYTES  # all bodies in hand
UPLOAD_SECONDS = 60
IMAGES = 128
PIXELS = 1_000_000_000  # of all a request's images
REQUESTS = 9  # the one being answered, and those waiting or still arriving
_RETRY_SECONDS = 5
_OPENAI_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    429: "rate_limit_error",
    500: "server_error",
}


class Refusal(FLBError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def check_images(images: Sequence[bytes]) -> None:
    if len(images) > IMAGES:
        raise Refusal(413, f"too many images: {len(images)}, and the limit is {IMAGES}")
    pixels = 0
    for number, image in enumerate(images, 1):
        try:
            pixels += count_pixels(image)
        except InputError as error:
            raise InputError(f"image {number}: {error}") from error
    if pixels > PIXELS:
        raise Refusal(413, f"the images are too large: the limit is {PIXELS // 10**6:,} megapixels in all")


def served(options: CaptionOptions) -> CaptionOptions:
    if options.method == "adapt":
        raise UsageError("adapt takes gigabytes and a download, so a request cannot ask for it")
    return options


def status_of(error: FLBError) -> int:
    if isinstance(error, Refusal):
        return error.status
    return 400 if isinstance(error, InputError | UsageError) else 500


def error_body(path: str, error: FLBError) -> dict[str, object]:
    """In the form that the path's clients expect."""
    if not path.startswith("/v1"):
        return {"error": str(error)}
    kind = _OPENAI_TYPES.get(status_of(error), "invalid_request_error")
    return {"error": {"message": str(error), "type": kind, "param": None, "code": None}}


def json_response(body: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(json.dumps(body) + "\n", status, headers, "application/json")


def error_response(path: str, error: FLBError) -> Response:
    headers = {429: {"Retry-After": str(_RETRY_SECONDS)}, 401: {"WWW-Authenticate": "Bearer"}}
    return json_response(error_body(path, error), status_of(error), headers.get(status_of(error)))
