"""Pictures of nothing, such as a covered lens gives. A model would find something in them all the same."""

import numpy as np
from PIL import Image, ImageColor, ImageStat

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
    bands = ImageStat.Stat(image.reduce(max(1, max(image.size) // _SIDE)))
    if np.abs(np.transpose(bands.extrema) - bands.mean).max() > _SPREAD:
        return None
    red, green, blue = map(round, bands.mean)
    return red, green, blue


def blank_caption(color: Color) -> str:
    nearest = min(_NAMED, key=lambda name: float(np.linalg.norm(np.subtract(ImageColor.getrgb(name), color))))
    return f"A blank {_NAMED[nearest]} picture."
