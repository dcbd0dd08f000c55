"""Lists the benchmarks, or runs one."""

import ast
import runpy
import sys
from pathlib import Path

_FOLDER = Path(__file__).parent
_PARTS = (
    "__init__",
    "__main__",
    "arm_trace",
    "chair",
    "common",
    "engines",
    "first_step",
    "logits_along",
)  # of other benchmarks


def main() -> None:
    files = {path.stem: path for path in _FOLDER.glob("*.py") if path.stem not in _PARTS}
    files |= {path.parent.name: path for path in _FOLDER.glob("*/__main__.py")}
    about = {name: ast.get_docstring(ast.parse(files[name].read_bytes())) or "" for name in sorted(files)}
    name, *arguments = sys.argv[1:] or [""]
    if name not in files:
        print("usage: python -m benchmarks NAME [ARGUMENT]...   (NAME --help says more)\n")
        print("\n".join(f"  {each:18}{text.splitlines()[0]}" for each, text in about.items()))
        sys.exit(0 if name in ("", "--help") else 2)
    if arguments == ["--help"]:
        print(about[name])
    else:
        del sys.argv[1]
        runpy.run_module(f"benchmarks.{name}", run_name="__main__", alter_sys=True)


main()
