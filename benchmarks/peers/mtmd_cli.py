"""llama.cpp's own program, linked against an engine of ours, so that source and flags are the same."""

import subprocess
import tempfile
from pathlib import Path

from patches.builder.source import download


def build_mtmd_cli(engine: Path, stock: Path) -> Path:
    """The tuned engine leaves out the library that reads the program's options, so that is the stock one."""
    program = engine / "llama-mtmd-cli"
    if not program.exists():
        with tempfile.TemporaryDirectory() as folder:
            source = download(Path(folder)) / "vendor/llama.cpp"
            includes = [f"-I{source / part}" for part in ("common", "include", "ggml/include", "vendor")]
            places = [
                flag for lib in (engine / "lib", stock / "lib") for flag in (f"-L{lib}", f"-Wl,-rpath,{lib}")
            ]
            links = [f"-l{name}" for name in ("llama-common", "mtmd", "llama", "ggml", "ggml-base")]
            compiler = ["c++", "-O3", "-DNDEBUG", "-std=c++17"]
            main = source / "tools/mtmd/mtmd-cli.cpp"
            subprocess.run([*compiler, str(main), *includes, *places, *links, "-o", program], check=True)
    return program
