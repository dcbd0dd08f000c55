"""One ExifTool process for a whole run. It only ever reads files, and gives what it makes on its stdout."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

from flb_edge.errors import FLBError, InputError

Tags = dict[str, list[str]]  # by group and name

# ExifTool would wait for ever after the end of its input. This tells it to stop, even if we were killed.
_RELAY = r"""
import os
while data := os.read(0, 65536):
    os.write(1, data)
os.write(1, b"\n-stay_open\nFalse\n")
"""


class ExifTool:
    """Started by the first command."""

    def __init__(self) -> None:
        if (program := shutil.which("exiftool")) is None:
            raise FLBError(
                "--write embedded needs ExifTool on the PATH: see https://exiftool.org/install.html"
            )
        self._command = [program, "-config", str(Path(__file__).with_name("marks.config"))]
        self._stack = ExitStack()
        self._process: subprocess.Popen[bytes] | None = None

    def read(self, path: Path) -> Tags:
        """Every tag, unknown and binary ones too, as it is stored."""
        output = self._run("-json", "-a", "-u", "-b", "-n", "-e", "-G1:4", "--System:all", path)
        tags = defaultdict[str, list[str]](list)
        for key, value in json.loads(output, parse_int=str, parse_float=str)[0].items():
            values = value if isinstance(value, list) else [value]
            tags[re.sub(r":(Copy\d+)?:", ":", key)] += [
                v if isinstance(v, str) else json.dumps(v) for v in values
            ]
        return dict(tags)

    def changed(self, path: Path, assignments: list[tuple[str, str]]) -> bytes:
        """The file with tags set. A name ends in + or - to change a list, and in ^ to store a blank."""
        escaped = (f"-{name}={''.join(f'&#{ord(c)};' for c in value)}" for name, value in assignments)
        return self._run("-E", *escaped, "-o", "-", path)

    def close(self) -> None:
        self._process = None
        with suppress(BrokenPipeError):
            self._stack.close()

    def _start(self) -> subprocess.Popen[bytes]:
        enter, pipe = self._stack.enter_context, subprocess.PIPE
        self._errors = enter(tempfile.TemporaryFile("a+b", buffering=0))  # noqa: SIM115

        def start(command: list[str], stdin: int | IO[bytes] | None) -> subprocess.Popen[bytes]:
            """In a session of its own, so that Ctrl-C reaches only us."""
            return enter(
                subprocess.Popen(
                    command, stdin=stdin, stdout=pipe, stderr=self._errors, start_new_session=True
                )
            )

        self._relay = start([sys.executable, "-I", "-S", "-c", _RELAY], pipe)
        process = start([*self._command, "-stay_open", "True", "-@", "-"], self._relay.stdout)
        self._stack.callback(process.terminate)
        return process

    def _run(self, *arguments: str | Path) -> bytes:
        lines = [os.fsencode(argument) for argument in ("-q", "-charset", "filename=utf8", *arguments)]
        if any(b"\n" in line for line in lines):
            raise InputError("ExifTool cannot be given a folder whose name has a line break")
        process = self._process = self._process or self._start()
        assert self._relay.stdin and process.stdout
        self._errors.truncate(0)
        number, output = secrets.randbits(62), bytearray()
        ready = b"{ready%d}" % number
        self._relay.stdin.write(b"\n".join([*lines, b"-execute%d\n" % number]))
        self._relay.stdin.flush()
        while ready not in output[-64:]:
            if not (piece := os.read(process.stdout.fileno(), 2**20)):
                self.close()
                raise InputError("ExifTool stopped")
            output += piece
        del output[output.rindex(ready) :]
        if not output:
            self._errors.seek(0)
            said = self._errors.read().decode(errors="replace").strip().splitlines() or ["no result"]
            raise InputError(f"ExifTool: {said[-1].rsplit(' - ', 1)[0].removeprefix('Error: ')}")
        return bytes(output)
