"""A few upright frames of a clip, through PyAV. Seeking keeps time and memory apart from its length."""

import math
import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import dropwhile, islice
from typing import IO, TYPE_CHECKING

from PIL import Image

from flb_edge.errors import InputError
from flb_edge.media import extras
from flb_edge.media.frames import choose_frames, most_typical
from flb_edge.media.limits import MAX_PIXELS, check_size, shrunk

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import InputContainer

FRAMES = 4
HEAD_BYTES = 400
_SAMPLES = 12  # evenly spaced, to choose among
_ENOUGH_KEY_FRAMES = 8
_MOST_DECODED = 300  # frames in all, when key frames are too few
_MOST_SKIPPED = 1000  # packets, on the way to a key frame
_MICROSECONDS = 10**6
_UNDECODABLE = "damaged video: its frames cannot be decoded"
# Containers that hold their own pictures. Playlists and scripts, which name other files, are not among them.
_OPTIONS = {
    "format_whitelist": "asf,avi,dv,flv,matroska,mov,mpeg,mpegts,mpegvideo,mxf,ogg",
    "protocol_whitelist": "none",
    "export_xmp": "1",
}
_SIGNATURE = re.compile(
    rb"....ftyp(?!avi[fs]|hei[cxms]|hev[cx]|m[is]f1|crx |jp2 |jxl )|\0...(moov|mdat|wide|free)|\x1aE\xdf\xa3"
    rb"|RIFF....AVI |0&\xb2u|FLV\x01|OggS|\x1f\x07\0|\x06\x0e\+4|\0\0\x01[\xb3\xba]"
    rb"|G[\0-\x1f@-H].{186}G.{187}G|....G[\0-\x1f@-H].{190}G.{191}G",  # transport streams
    re.DOTALL,
)


@dataclass(frozen=True)
class Frame:
    image: Image.Image
    time: float  # in seconds from the start


@dataclass(frozen=True)
class Clip:
    frames: tuple[Frame, ...]  # in order; fewer than were asked for if the rest show nothing new
    duration: float
    typical: Image.Image  # the one of them that is most like the whole clip


def is_video(head: bytes) -> bool:
    return bool(_SIGNATURE.match(head))


def read_clip(file: IO[bytes], count: int = FRAMES, max_side: int | None = None) -> Clip:
    with _opened(file) as (container, stream):
        start = (container.start_time or 0) / _MICROSECONDS
        duration = _duration(container, start)
        times = [start + duration * (number + 0.5) / _SAMPLES for number in range(_SAMPLES)]
        found = {f.time: _upright(f, stream, max_side) for f in _sample(container, stream, times)}
    if not found:
        raise InputError(_UNDECODABLE)
    frames = [Frame(image, max(0.0, time - start)) for time, image in sorted(found.items())]
    images = [frame.image for frame in frames]
    chosen = tuple(frames[index] for index in choose_frames(images, count))
    return Clip(chosen, duration, images[most_typical(images)])


def header(file: IO[bytes]) -> Image.Image:
    """A blank picture whose `info` has the clip's XMP, description, duration and Live Photo identifier."""
    image = Image.new("1", (1, 1))
    with _opened(file) as (container, _):
        tags = {
            name.lower().removeprefix("com.apple.quicktime."): v for name, v in container.metadata.items()
        }
        image.info.update(
            xmp=tags.get("xmp", "").encode(),
            Description=tags.get("description", ""),
            duration=(container.duration or math.inf) / _MICROSECONDS,
            identifier=tags.get("content.identifier", ""),
        )
    return image


@contextmanager
def _opened(file: IO[bytes]) -> Iterator[tuple["InputContainer", "VideoStream"]]:
    extras.require("video")
    import av

    limit = {"max_pixels": str(MAX_PIXELS)}
    try:
        container = av.open(file, "r", options=limit, container_options=_OPTIONS, metadata_errors="replace")
    except (av.FFmpegError, OSError) as error:
        raise InputError("damaged video, or its format is not supported") from error
    with container:
        cover = av.stream.Disposition.attached_pic
        stream = next((s for s in container.streams.video if not s.disposition & cover), None)
        if stream is None:
            raise InputError("the file holds only sound" if container.streams.audio else "damaged video")
        if stream.codec_context is None:
            raise InputError("this video's codec is not supported")
        try:
            yield container, stream
        except (av.FFmpegError, OSError) as error:
            raise InputError(_UNDECODABLE) from error


def _duration(container: "InputContainer", start: float) -> float:
    """A recording that was streamed to its file states none, and one that is cut short states too much."""
    stated = (container.duration or 0) / _MICROSECONDS
    if stated:
        container.seek(int((start + 0.9 * stated) * _MICROSECONDS))
    end = 0.0
    for packet in container.demux():
        if (stamp := packet.dts if packet.pts is None else packet.pts) is not None and packet.time_base:
            end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base) - start)
        if stated and end >= 0.9 * stated:
            return stated
    if not end or end < stated - 2:
        raise InputError("damaged video: the file is cut short")
    return end


def _sample(container: "InputContainer", stream: "VideoStream", times: list[float]) -> Iterator["VideoFrame"]:
    """The key frame before each time. If those are few, also the frames at the times themselves."""
    wanted = defaultdict[float, list[float]](list)
    first = float((stream.start_time or 0) * (stream.time_base or 0))
    for time in times:
        for key in islice(_frames_from(container, stream, max(time, first)), 1):
            if key.time not in wanted:
                yield key
            wanted[key.time].append(time)
    if len(wanted) >= _ENOUGH_KEY_FRAMES:
        return
    for later in list(wanted.values()) or [times]:
        share, frame = _MOST_DECODED // (len(wanted) or 1), None
        for frame in islice(
            _frames_from(container, stream, max(later[0], first) if wanted else first - 1), share
        ):
            if frame.time >= later[0]:
                yield frame
                if not (later := [time for time in later if time > frame.time]):
                    break
        else:
            yield from [frame] if frame else []


def _frames_from(container: "InputContainer", stream: "VideoStream", time: float) -> Iterator["VideoFrame"]:
    """From the key frame before `time`, or in a transport stream, which has no index, the one after."""
    assert stream.time_base is not None
    container.seek(int(time / stream.time_base), stream=stream)
    packets = enumerate(container.demux(stream))
    for _, packet in dropwhile(lambda item: not item[1].is_keyframe and item[0] < _MOST_SKIPPED, packets):
        yield from (frame for frame in packet.decode() if frame.pts is not None and not frame.is_corrupt)


def _upright(frame: "VideoFrame", stream: "VideoStream", max_side: int | None) -> Image.Image:
    size = round(frame.width * (stream.sample_aspect_ratio or 1)), frame.height
    check_size(*size)
    width, height = shrunk(size, max_side)
    image: Image.Image = frame.to_image(width=width, height=height, interpolation="AREA")
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return image
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))  # (x, y) is shown at (ax + cy, bx + dy)
    if abs(b) > abs(a):
        image, a, d = image.transpose(Image.Transpose.TRANSPOSE), c, b
    if a < 0:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return image.transpose(Image.Transpose.FLIP_TOP_BOTTOM) if d < 0 else image
