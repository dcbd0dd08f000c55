"""llama.cpp's own program, linked against the stock engine, so that source and flags are the same."""

import subprocess
import tempfile
from pathlib import Path

from benchmarks.common import SCRATCH
from benchmarks.engines import stock_engine
from patches.builder.source import download


def build_mtmd_cli() -> Path:
    program, libraries = SCRATCH / "llama-mtmd-cli", stock_engine() / "lib"
    if not program.exists():
        with tempfile.TemporaryDirectory() as folder:
            source = download(Path(folder)) / "vendor/llama.cpp"
            includes = [f"-I{source / part}" for part in ("common", "include", "ggml/include", "vendor")]
            links = [f"-l{name}" for name in ("llama-common", "mtmd", "llama", "ggml", "ggml-base")]
            compiler = [
                "c++",
                "-O3",
                "-DNDEBUG",
                "-std=c++17",
                str(source / "tools/mtmd/mtmd-cli.cpp"),
                *includes,
            ]
            subprocess.run(
                [*compiler, f"-L{libraries}", f"-Wl,-rpath,{libraries}", *links, "-o", program], check=True
            )
    return program
