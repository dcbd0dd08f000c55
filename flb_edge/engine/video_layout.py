"""How a model is shown the frames of a clip."""

from datetime import timedelta

from flb_edge.engine.tiles import Layout, Parts
from flb_edge.media.video import Clip

# The families that were trained on several pictures in one message. LLaVA-1.5 was not.
TAKES_FRAMES = ("idefics3", "gemma3", "internvl", "qwen3vl_merger", "lfm2")
_COUNTS = {2: "two", 3: "three", 4: "four"}


def lay_out_clip(clip: Clip, layout: Layout) -> Parts:
    """SmolVLM2's video prompt, which is plain English to the others. No frame is cut into tiles."""
    count, duration = _COUNTS.get(len(clip.frames), len(clip.frames)), timedelta(seconds=int(clip.duration))
    parts: Parts = [
        f" You are provided the following series of {count} frames from a {duration} [H:MM:SS] video.\n"
    ]
    for frame in clip.frames:
        minutes, seconds = divmod(int(frame.time), 60)
        parts += [f"\nFrame from {minutes:02}:{seconds:02}:", *layout(frame.image, "low")]
    return [*parts, "\n\n"]
