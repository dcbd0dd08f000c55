"""Describes the newest frame of a camera, skipping those that arrive meanwhile.

    python examples/camera_loop.py MODEL FRAME...

The files stand in for a camera. A frame from OpenCV would be `Image.fromarray(frame[..., ::-1])`.
"""

import sys
import threading
import time
from collections import deque
from contextlib import suppress

from PIL import Image

from flb_edge import Cancelled, Captioner, load_image


def describe(captioner: Captioner, newest: deque[Image.Image], is_filming: threading.Event) -> None:
    with suppress(Cancelled):
        while is_filming.is_set() or newest:
            if newest:
                print(captioner.caption(newest.pop(), length="short").text, flush=True)
            else:
                time.sleep(0.02)


def main(model: str, *frames: str) -> None:
    newest, is_filming = deque[Image.Image](maxlen=1), threading.Event()
    is_filming.set()
    with Captioner(model) as captioner:
        describer = threading.Thread(target=describe, args=(captioner, newest, is_filming))
        describer.start()
        try:
            for frame in frames:
                newest.append(load_image(frame))
                time.sleep(0.5)
            is_filming.clear()
            describer.join()
        finally:  # on Ctrl-C, do not wait for the caption in hand
            is_filming.clear()
            newest.clear()
            captioner.cancel()
            describer.join()


if __name__ == "__main__":
    main(*sys.argv[1:])
