"""The optional packages that read some kinds of file."""

from importlib.util import find_spec

from flb_edge.errors import InputError

_EXTRAS = {  # the package, and what it reads
    "heic": ("pillow_heif", "HEIC"),
    "jxl": ("pillow_jxl", "JPEG XL"),
    "raw": ("rawpy", "camera RAW"),
    "video": ("av", "video"),
}


def is_installed(extra: str) -> bool:
    return find_spec(_EXTRAS[extra][0]) is not None


def advice(extra: str) -> str:
    return f"{_EXTRAS[extra][1]} needs the {extra} extra: install flb-edge[{extra}]"


def require(extra: str) -> None:
    if not is_installed(extra):
        raise InputError(advice(extra))
