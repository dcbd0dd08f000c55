"""The least time that the machine's arithmetic and memory allow for the default model's work."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import SCRATCH
from flb_edge.engine.threads import usable_cores

_FLAGS = {"native": ["-march=native"], "avx2": ["-mavx2", "-mfma"]}
# In billions: a tile has 1,024 patches of width 768, and the text model 32 layers of width 960.
_ENCODER_OPERATIONS = (12 * 1024 * (2 * 12 * 768**2 + 4 * 1024 * 768) + 2 * 64 * 12288 * 960) / 1e9
_PATCH_OPERATIONS = 2 * 1024 * 768**2 / 1e9  # these weights are float32
_LAYER_WEIGHTS, _OUTPUT_WEIGHTS = 32 * 960 * (2 * 960 + 2 * 320 + 3 * 2560) / 1e9, 960 * 49280 / 1e9
_BYTES_A_WEIGHT = 34 / 32


@dataclass(frozen=True)
class Rates:
    int8_gops: float
    float32_gflops: float
    memory_gbs: float

    @classmethod
    def measure(cls, cpu: str) -> "Rates":
        program = SCRATCH.resolve() / "rates"
        source = Path(__file__).with_name("rates.c")
        subprocess.run(["cc", "-O2", "-fopenmp", *_FLAGS[cpu], source, "-o", program], check=True)
        environment = os.environ | {"OMP_NUM_THREADS": str(usable_cores())}
        return cls(*map(float, subprocess.check_output([program], env=environment).split()))

    def tile(self) -> float:
        """Attention too counts at the int8 rate, which makes the limit stricter."""
        return _ENCODER_OPERATIONS / self.int8_gops + _PATCH_OPERATIONS / self.float32_gflops

    def text_pass(self, tokens: int, outputs: int) -> float:
        """Reading the weights once, or multiplying by them, whichever takes longer."""
        read = (_LAYER_WEIGHTS + _OUTPUT_WEIGHTS * bool(outputs)) * _BYTES_A_WEIGHT / self.memory_gbs
        return max(read, 2 * (tokens * _LAYER_WEIGHTS + outputs * _OUTPUT_WEIGHTS) / self.int8_gops)
