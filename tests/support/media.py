"""Small RAW files and clips."""

import io
from fractions import Fraction

import av
import numpy as np
import tifffile
from PIL import Image

from tests.support.helpers import CAT, COFFEE, ROCKET

SCENES = [Image.open(path).convert("RGB").resize((160, 120)) for path in (CAT, COFFEE, ROCKET)]


def distance(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second.resize(first.size), float)).mean()


def write_raw(path, orientation=1, preview_side=0, tags=()):
    """A DNG, under any name. Its sensor saw the cat, and its preview shows the coffee."""
    linear = (np.asarray(SCENES[0].resize((320, 240))) / 255) ** 2.2 * 65535
    sensor = linear[..., 1].astype(np.uint16)
    sensor[::2, ::2], sensor[1::2, 1::2] = linear[::2, ::2, 0], linear[1::2, 1::2, 2]
    tags = [(50706, "B", 4, (1, 4, 0, 0)), (271, "s", 0, "Test"), (272, "s", 0, "Camera"), *tags]
    tags += [(274, "H", 1, orientation), (50728, "2I", 3, (1,) * 6)]
    side = preview_side or 32
    SCENES[1].resize((side, side * 3 // 4)).save(preview := io.BytesIO(), "JPEG")
    with tifffile.TiffWriter(path) as file:
        shape = {"shape": (side * 3 // 4, side, 3), "dtype": "u1", "rowsperstrip": side, "metadata": None}
        kind = {"photometric": "ycbcr", "subfiletype": 1, "compression": "zlib"}
        file.write(iter([preview.getvalue()]), subifds=1, extratags=tags, **shape, **kind)
        pattern = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2))]
        file.write(sensor, photometric="cfa", extratags=pattern, metadata=None)
    with tifffile.TiffFile(path, mode="r+b") as file:  # it would want a JPEG encoder of its own
        file.pages[0].tags["Compression"].overwrite(7)
    return path


def write_clip(path, scenes=(0,), seconds=1, codec="libx264", gop=5, tags=None, prepare=None, **options):
    """Each scene lasts `seconds`, at 5 frames a second, or 25 in the codecs of television."""
    rate = 25 if codec == "mpeg2video" else 5
    with av.open(str(path), "w", **options) as container:
        container.metadata.update(tags or {})
        stream = container.add_stream(codec, rate, {"g": str(gop), "sc_threshold": "0"} if rate == 5 else {})
        stream.width, stream.height, stream.pix_fmt = 160, 120, "yuv420p"
        if codec in ("mpeg4", "wmv2"):
            stream.codec_context.qmax = 3
        if prepare:
            prepare(stream)
        frames = [av.VideoFrame.from_image(scene).reformat(format="yuv420p") for scene in SCENES]
        for number in range(len(scenes) * seconds * rate):
            frame = frames[scenes[number // (seconds * rate)]]
            frame.pts, frame.time_base = number, Fraction(1, rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
