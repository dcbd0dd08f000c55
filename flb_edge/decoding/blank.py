"""Pictures of nothing, such as a covered lens gives. A model would find something in them all the same."""

import numpy as np
from PIL import Image, ImageColor

Color = tuple[int, int, int]
_SIDE = 256  # averaging down to this hides a sensor's noise, and keeps a line of text or a small moon
_SPREAD = 6  # of 255
_BASIC = ("black", "white", "gray", "red", "green", "blue", "yellow", "orange", "purple", "pink")
_NAMED = {  # a CSS colour, and what to call it
    **{name: name for name in (*_BASIC, "cyan", "magenta")},
    **{"#404040": "dark gray", "silver": "light gray", "lime": "green", "navy": "dark blue"},
    **{"maroon": "dark red", "skyblue": "light blue", "saddlebrown": "brown", "wheat": "beige"},
}


def flat_color(image: Image.Image) -> Color | None:
    pixels = np.asarray(image.reduce(max(1, max(image.size) // _SIDE))).reshape(-1, 3)
    mean = pixels.mean(axis=0)
    if max((pixels.max(axis=0) - mean).max(), (mean - pixels.min(axis=0)).max()) > _SPREAD:
        return None
    red, green, blue = map(round, mean.tolist())
    return red, green, blue


def blank_caption(color: Color) -> str:
    nearest = min(_NAMED, key=lambda name: float(np.linalg.norm(np.subtract(ImageColor.getrgb(name), color))))
    return f"A blank {_NAMED[nearest]} picture."
