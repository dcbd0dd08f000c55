"""A second ggml back end without a GPU: ggml's RPC device, computing in a server of our own on loopback.

llama.cpp treats it as it does a GPU. Weights, cache and graphs live in the other process.
"""

import ctypes
import os
import socket
import subprocess
import sys
import time
from functools import cache, partial
from pathlib import Path

import psutil

from flb_edge.engine import build, compat, native

ROOT = Path(__file__).parents[2]


def library():
    return compat.library("ggml")


def is_built_in():
    return hasattr(library(), "ggml_backend_rpc_start_server")


class Server:
    def __init__(self, log):
        with socket.create_server(("127.0.0.1", 0)) as spare:
            self.endpoint = f"127.0.0.1:{spare.getsockname()[1]}"
        self._log = log
        self.start()

    def start(self):
        with self._log.open("w") as log:
            command = [sys.executable, "-m", __name__, self.endpoint]
            self.process = psutil.Popen(command, cwd=ROOT, stdout=log, stderr=subprocess.STDOUT)
        while not any(each.status == psutil.CONN_LISTEN for each in self.process.net_connections()):
            assert self.process.poll() is None, self._log.read_text()
            time.sleep(0.02)

    def kill(self):
        if self.process.poll() is None:
            self.process.kill()
            self.process.wait()

    @property
    def connections(self):
        return self._log.read_text().count("Accepted client connection")

    @property
    def plugged_in(self):
        """Code for `at_startup`."""
        return (
            f"import sys; sys.path.insert(0, {str(ROOT)!r})\n"
            f"from tests.runtime import rpc; rpc.plug_in({self.endpoint!r})\n"
        )


def plug_in(endpoint):
    """As with CUDA, a process looks for the device once, on first using the engine, unless it is hidden."""

    @cache
    def register():
        ggml = library()
        ggml.ggml_backend_rpc_add_server.restype = ctypes.c_void_p
        if os.environ.get("CUDA_VISIBLE_DEVICES") != "-1":
            ggml.ggml_backend_register(ctypes.c_void_p(ggml.ggml_backend_rpc_add_server(endpoint.encode())))

    capture = native.capture_model_log
    native.capture_model_log = lambda: (capture(), register())
    build.gpu_backends = partial(list, ["rpc"])


def serve(endpoint):
    ggml = library()
    ggml.ggml_log_set(None, None)  # llama-cpp-python's callback may hide the connections
    ggml.ggml_backend_dev_by_type.restype = ctypes.c_void_p
    cpu = ctypes.c_void_p(ggml.ggml_backend_dev_by_type(0))
    one = ctypes.c_size_t(1)
    ggml.ggml_backend_rpc_start_server(endpoint.encode(), None, one, one, ctypes.byref(cpu))


if __name__ == "__main__":
    serve(sys.argv[1])
