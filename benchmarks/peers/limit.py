"""The least time that this machine's arithmetic and memory allow for a caption from one tile."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.common import seconds_for

GFLOP = 270  # SmolVLM-500M's encoder and prompt
GB_A_TOKEN = 0.385  # its weights at Q8_0, less the embeddings


def limit(tokens: int, threads: int) -> dict[str, float]:
    """From the best of several tries, which gives the strictest limit."""
    matrix, memory = np.ones((2048, 2048), np.float32), np.ones((threads, 400_000_000 // threads), np.uint8)
    gflops = 2 * len(matrix) ** 3 / 1e9 / min(seconds_for(lambda: matrix @ matrix) for _ in range(8))
    with ThreadPoolExecutor(threads) as pool:
        gbs = (
            memory.nbytes / 1e9 / min(seconds_for(lambda: list(pool.map(np.max, memory))) for _ in range(40))
        )
    seconds = GFLOP / gflops + tokens * GB_A_TOKEN / gbs
    return {"gflop_s": round(gflops), "gb_s": round(gbs, 1), "seconds": round(seconds, 2)}
