import signal
import time
from contextlib import contextmanager

import httpx2
import pytest

from tests.support.helpers import at_startup, start_cli


@contextmanager
def running(*options, env=None):
    """A client of a real `flb-edge serve`, with the process as its `server`."""
    with start_cli("serve", "--port", 0, *options, env=env) as process:
        try:
            announcement = process.stderr.readline()
            assert "serving" in announcement, announcement
            url = announcement.split()[-1].replace("0.0.0.0", "127.0.0.1")
            with httpx2.Client(base_url=url, timeout=120, trust_env=False) as client:
                client.server, client.url = process, url
                yield client
        finally:
            process.send_signal(signal.SIGINT)
            try:
                process.wait(20)
            finally:
                process.kill()


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(scope="session")
def real(smolvlm_files):
    with running("--model", "smolvlm-256m") as client:
        yield client


@pytest.fixture(scope="session")
def quick(tiny_model):
    with running("--model", tiny_model, "--threads", 1) as client:
        yield client


# Each pass of the model takes 50 ms, so that a request of a few hundred tokens stays busy.
SLOWLY = """
import time
from flb_edge.engine.context import Context
decode = Context.decode
Context.decode = lambda *arguments: (decode(*arguments), time.sleep(0.05))[0]
"""


@pytest.fixture(scope="session")
def slow(tiny_model, tmp_path_factory):
    env = at_startup(tmp_path_factory.mktemp("slow"), SLOWLY)
    with running("--model", tiny_model, "--threads", 1, env=env) as client:
        yield client
