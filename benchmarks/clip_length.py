"""CPU time and memory to get the frames of a clip, by its length: `python -m benchmarks.clip_length`."""

import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.common import PHOTOS, publish, time_process

MINUTES = (1, 10)
RUNS = 3
_RATE, _LOOP_SECONDS = 30, 7  # no sample falls twice on one place in the loop
_READ = """
import sys, time, av
from flb_edge.media.images import WORKING_SIDE, load_media
started = time.process_time()
load_media(sys.argv[1], max_side=WORKING_SIDE)
print(time.process_time() - started)
"""


def write_clips(folder: Path) -> None:
    """As from a phone: 1080p H.264 at 8 Mbit/s, with a key frame each second. A pan is looped."""
    import av
    from PIL import Image

    scene = Image.open(PHOTOS[1]).convert("RGB").resize((3600, 2400))
    with av.open(folder / "loop.mp4", "w") as loop:
        stream = loop.add_stream("libx264", _RATE, {"preset": "superfast", "g": str(_RATE), "b": "8M"})
        stream.width, stream.height = 1920, 1080
        for step in range(_RATE * _LOOP_SECONDS):
            view = scene.crop((7 * step, 5 * step, 7 * step + 1920, 5 * step + 1080))
            loop.mux(stream.encode(av.VideoFrame.from_image(view)))
        loop.mux(stream.encode())
    for minutes in MINUTES:
        with av.open(folder / f"{minutes}.mp4", "w") as clip, av.open(folder / "loop.mp4") as source:
            copy = clip.add_stream_from_template(source.streams.video[0])
            for start in range(0, 60 * minutes, _LOOP_SECONDS):
                source.seek(0)
                for packet in source.demux(video=0):
                    if packet.dts is not None and packet.pts is not None and packet.time_base:
                        shift = int(start / packet.time_base)
                        packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, copy
                        if packet.dts * packet.time_base < 60 * minutes:
                            clip.mux(packet)


def measure(clip: Path) -> dict[str, float]:
    runs = [time_process("-c", _READ, clip) for _ in range(RUNS)]
    return {
        "file_mb": round(clip.stat().st_size / 1e6),
        "cpu_seconds": round(statistics.median(float(run.stdout) for run in runs), 2),
        "peak_mb": statistics.median(run.peak_mb for run in runs),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        with ProcessPoolExecutor(1) as pool:  # a child's peak memory would count ours
            pool.submit(write_clips, Path(folder)).result()
        publish(
            "clip_length", {f"{minutes} min": measure(Path(folder, f"{minutes}.mp4")) for minutes in MINUTES}
        )
