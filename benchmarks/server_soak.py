"""200 good, bad and abandoned requests from 8 clients, to a server that this starts on loopback."""

import base64
import io
import random
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import httpx2
import psutil
from PIL import Image

from benchmarks.common import PHOTOS, publish

REQUESTS, CLIENTS = 200, 8
SUBJECTS = [("rocket", "launch", "shuttle", "tower"), ("coffee", "cup", "espresso"), ("cat",)]  # as in PHOTOS


def photo(which: int, chance: random.Random) -> bytes:
    """Cropped at random, so that nearly every request brings a new picture."""
    image = Image.open(PHOTOS[which]).convert("RGB")
    image.crop((chance.randrange(12), chance.randrange(12), *image.size)).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def outcome(client: httpx2.Client, number: int) -> str:
    chance = random.Random(number)
    kind, which = chance.choices(["good", "bad", "abandoned"], [2, 1, 1])[0], chance.randrange(len(PHOTOS))
    image = photo(which, chance)[: chance.choice([0, 20, 2000]) if kind == "bad" else None]
    encoded = base64.b64encode(image).decode()
    settings = {"length": "short", "stream": chance.random() < 0.5}
    part = {"type": "image_url", "image_url": {"url": f"data:image/jpeg;base64,{encoded}"}}
    path, body = chance.choice(
        [
            ("/v1/chat/completions", {"messages": [{"role": "user", "content": [part]}], **settings}),
            ("/api/generate", {"images": [encoded], **settings}),
            ("/caption?length=short", None),
        ]
    )
    try:
        patience = chance.uniform(0.05, 8) if kind == "abandoned" else 300
        answer = client.post(path, json=body, content=None if body else image, timeout=patience)
    except httpx2.TimeoutException:
        return f"{kind}: hung up"
    if answer.status_code != 200:
        return f"{kind}: {answer.status_code}"
    words = answer.text.lower().replace('"', " ").replace(".", " ").replace(",", " ").split()
    named = [index for index, subject in enumerate(SUBJECTS) if set(subject) & set(words)]
    return f"{kind}: {'the right image' if named == [which] else f'WRONG {answer.text}'}"


def main() -> None:
    command = [sys.executable, "cli.py", "serve", "--port", "0", "--model", "smolvlm-256m"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr is not None
            url = next(line for line in server.stderr if "serving" in line).split()[-1]
            outcomes, megabytes = Counter[str](), []
            with httpx2.Client(base_url=url, trust_env=False) as client, ThreadPoolExecutor(CLIENTS) as pool:
                for result in pool.map(lambda number: outcome(client, number), range(REQUESTS)):
                    outcomes[result] += 1
                    megabytes.append(psutil.Process(server.pid).memory_info().rss / 1e6)
        finally:
            server.terminate()
    quarters = [round(median(megabytes[start : start + 50])) for start in range(0, REQUESTS, 50)]
    publish("server_soak", {"outcomes": dict(sorted(outcomes.items())), "median_mb_by_quarter": quarters})


if __name__ == "__main__":
    main()
