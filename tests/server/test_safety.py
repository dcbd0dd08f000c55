"""Guards, limits, hang-ups and faults, on the tiny model."""

import base64
import io
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from starlette.datastructures import Headers

from flb_edge.errors import UsageError
from flb_edge.server import limits
from flb_edge.server.guard import Access
from flb_edge.server.worker import Worker
from tests.runtime.test_gpu_faults import FAULTS, PRETEND_GPU
from tests.server.conftest import SLOWLY, running, wait_until
from tests.support.helpers import (
    CAT,
    COFFEE,
    ROCKET,
    about,
    assert_one_line,
    at_startup,
    cli,
    noting,
    serving,
)

CHAT = "/v1/chat/completions"
HELLO = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 3}
ENDLESS = HELLO | {
    "max_tokens": 1000,
    "response_format": {"type": "json_object", "schema": {"type": "string", "minLength": 900}},
}


def with_images(*urls):
    return {
        "messages": [
            {"role": "user", "content": [{"type": "image_url", "image_url": {"url": u}} for u in urls]}
        ]
    }


def blank(width, height):
    Image.new("1", (width, height)).save(file := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


@contextmanager
def sent(client, body, length=None):
    """A request whose client hangs up when the block ends."""
    data = json.dumps(body).encode()
    head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length or len(data)}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", client.base_url.port), timeout=10) as connection:
        connection.sendall(head.encode() + data)
        yield connection


def requests_at(client):
    return client.get("/health").json()["requests"]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:1", "Origin": "http://[::1]:1"}, 200),
        ({"Host": "photos.example"}, 403),
        ({"Host": "localhost.photos.example"}, 403),
        ({"Host": "192.0.2.1"}, 403),
        ({"Origin": "https://photos.example"}, 403),
        ({"Origin": "http://localhost:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_host_and_origin(quick, headers, status):
    assert quick.post(CHAT, json=HELLO, headers=headers).status_code == status


def test_other_addresses_need_a_key_and_a_taken_port_is_named(quick):
    assert_one_line(cli("serve", "--host", "0.0.0.0"), 2, "FLB_EDGE_API_KEY")
    assert_one_line(cli("serve", "--host", "", "--api-key", " "), 2, "FLB_EDGE_API_KEY")
    assert_one_line(cli("serve", "--port", quick.base_url.port), 1, "cannot listen")


def test_key_allowances_and_idle_unloading(tiny_model):
    options = ("--idle", 0.2, "--allow-host", "nas", "--allow-origin", "https://app.example/")
    with running("--model", tiny_model, *options, env={"FLB_EDGE_API_KEY": "sesame"}) as client:
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": b"Bearer \xe9"}):
            assert (
                client.post(CHAT, json=HELLO, headers=headers).json()["error"]["type"]
                == "authentication_error"
            )
        assert client.get("/api/tags").status_code == 401 and client.get("/").is_success
        site = {"Origin": "https://app.example", "Host": "nas:80"}
        assert client.options(CHAT, headers=site | {"Access-Control-Request-Method": "POST"}).is_success
        wait_until(lambda: not client.get("/health").json()["loaded"])
        answer = client.post(CHAT, json=HELLO, headers=site | {"Authorization": "Bearer sesame"})
        assert answer.is_success and answer.headers["access-control-allow-origin"] == site["Origin"]
    assert client.server.returncode == 130


@pytest.mark.parametrize(
    ("key", "peer", "more", "status"),
    [
        ("sesame", "192.0.2.7", {}, None),
        (None, "192.0.2.7", {}, None),
        (None, "198.51.100.200", {}, None),
        ("sesame", "192.0.2.8", {}, 401),
        ("sesame", "192.0.2.8", {"x-forwarded-for": "192.0.2.7"}, 401),
        ("sesame", "192.0.2.7", {"x-forwarded-for": "203.0.113.1"}, 401),
        ("sesame", "192.0.2.7", {"origin": "https://photos.example"}, 403),
        (None, "192.0.2.8", {"authorization": "Bearer "}, 403),
        (None, "::1", {}, 403),
        (None, "", {}, 403),
    ],
)
def test_only_an_allowed_client_needs_no_key(key, peer, more, status):
    access = Access("0.0.0.0", key, clients=["192.0.2.7", "198.51.100.0/24"])
    try:
        access.check("POST", "/api/chat", Headers({"host": "192.0.2.1:8351", **more}), peer)
    except limits.Refusal as refusal:
        assert refusal.status == status
    else:
        assert status is None


@pytest.mark.parametrize("client", ["0.0.0.0/0", "10.0.0.0/8", "::/0", "nas", ""])
def test_no_allowance_opens_the_server_to_everyone(client):
    with pytest.raises(UsageError, match="--allow-client"):
        Access("0.0.0.0", None, clients=[client])


def test_an_allowed_client_is_known_by_its_connection(tiny_model):
    with running("--model", tiny_model, "--api-key", "sesame", "--allow-client", "127.0.0.1") as client:
        assert client.post("/api/chat", json=HELLO).is_success
        assert client.post("/api/chat", json=HELLO, headers={"Via": "1.1 proxy"}).status_code == 401


def test_a_phone_s_108_megapixels(quick):
    assert quick.post(CHAT, json=with_images(blank(12_000, 9000)) | {"max_tokens": 3}).is_success


def test_large_bodies_share_one_allowance():
    worker = Worker(None, None)
    for _ in range(2):
        with worker.place() as first, worker.place() as second:
            first(limits.HELD_BYTES)
            with pytest.raises(limits.Refusal, match="retry"):
                second(1)


def test_no_url_or_path_is_opened(quick):
    visits = []
    with serving(noting(visits)) as url:
        for place in (f"{url}/a.png", CAT.as_uri(), str(CAT)):
            assert "never opened" in quick.post(CHAT, json=with_images(place)).json()["error"]["message"]
            assert quick.post("/api/generate", json={"prompt": "Hm?", "images": [place]}).status_code == 400
        form = {"type": "json_object", "schema": {"$ref": f"{url}/schema.json"}}
        assert quick.post(CHAT, json=HELLO | {"response_format": form}).status_code == 400
    assert not visits


REFUSALS = {
    "too many images": (413, with_images(*[blank(8, 8)] * 129)),
    "1,000 megapixels": (413, with_images(*[blank(9000, 9000)] * 13)),
    "image 2: not an image": (400, with_images(blank(8, 8), "data:image/png;base64,AAAA")),
    "from 1 to 4096": (400, HELLO | {"max_tokens": 5000}),
    "max_tokens must be a whole number": (400, HELLO | {"max_tokens": "ten"}),
    "100,000 characters": (400, {"messages": [{"role": "user", "content": "a" * 100_001}]}),
    "schema is not supported": (
        400,
        HELLO | {"response_format": {"type": "json_object", "schema": {"type": "cat"}}},
    ),
    "list of objects": (400, {"messages": "Hi"}),
    "temperature": (400, HELLO | {"temperature": -1}),
    "cannot ask for it": (400, HELLO | {"method": "adapt"}),
    "n must be 1": (400, HELLO | {"n": 2}),
}


def test_refusals_do_not_wait_for_the_model(slow):
    with sent(slow, ENDLESS):
        wait_until(lambda: requests_at(slow) == 1)
        for words, (status, request) in REFUSALS.items():
            answer = slow.post(CHAT, json=request)
            assert answer.status_code == status and words in answer.json()["error"]["message"]
        with sent(slow, {}, length=limits.BODY_BYTES + 1) as connection:
            assert b" 413 " in connection.recv(100)
        assert slow.post("/caption", content=iter([bytes(2**20)] * 97)).status_code == 413
        assert "not valid JSON" in slow.post("/api/chat", content=b"[" * 10**5).json()["error"]
        assert "must be a number" in slow.post("/caption?seed=x", content=CAT.read_bytes()).json()["error"]
        assert slow.post("/caption?method=adapt", content=CAT.read_bytes()).status_code == 400
        assert slow.get("/v1/nothing").json()["error"]["message"] == "not found"
        assert requests_at(slow) == 1


def test_a_full_context_is_refused_before_a_stream_starts(quick):
    answer = quick.post(CHAT, json={"messages": about(CAT, "word " * 9000), "stream": True})
    assert answer.status_code == 400 and "too long" in answer.json()["error"]["message"]


def test_a_full_queue_says_retry_and_hang_ups_free_the_model(slow):
    wait_until(lambda: requests_at(slow) == 0)
    with ExitStack() as clients:
        for number in range(limits.REQUESTS - 1):
            clients.enter_context(sent(slow, ENDLESS | {"stream": number % 2 == 1}))
        clients.enter_context(sent(slow, {}, length=100))
        wait_until(lambda: requests_at(slow) == limits.REQUESTS)
        refused = slow.post("/api/generate", json={"prompt": "Hi"})
        assert (refused.status_code, refused.headers["retry-after"]) == (429, "5")
    wait_until(lambda: requests_at(slow) == 0)
    started = time.monotonic()
    assert slow.post(CHAT, json=HELLO).is_success and time.monotonic() - started < 5


def test_concurrent_requests_get_their_own_images(quick, tiny):
    photos = [CAT, COFFEE, ROCKET]
    expected = [tiny.caption(photo, method="flb").text for photo in photos]
    assert len(set(expected)) > 1
    with ThreadPoolExecutor(6) as pool:
        answers = pool.map(
            lambda p: quick.post(CHAT, json={"messages": about(p, ""), "method": "flb"}), photos * 4
        )
    assert [answer.json()["choices"][0]["message"]["content"] for answer in answers] == expected * 4


KEYS = st.sampled_from(
    "messages role content type text image_url url images prompt input stream options stop format schema "  # noqa: SIM905
    "response_format json_schema seed temperature method length system stream_options".split()
)
LEAVES = (
    st.none() | st.booleans() | st.integers() | st.sampled_from(["user", "text", "json", "\ud800", "", 1e400])
)
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3)
)


@given(
    st.sampled_from([CHAT, "/v1/responses", "/api/chat", "/api/generate"]),
    st.dictionaries(KEYS, VALUES, max_size=3),
)
def test_no_request_is_a_server_error(quick, path, changes):
    request = (
        HELLO
        | {"input": "Hi", "prompt": "Hi", "max_output_tokens": 3, "options": {"num_predict": 3}}
        | changes
    )
    assert quick.post(path, content=json.dumps(request)).status_code in (200, 400)


@pytest.mark.parametrize("fault", FAULTS)
def test_the_cpu_takes_over_from_a_failing_gpu(tmp_path, tiny_model, fault):
    env = at_startup(tmp_path, PRETEND_GPU.replace("FAULT", FAULTS[fault]) + SLOWLY)
    with running("--model", tiny_model, "--threads", 1, env=env) as client:
        with sent(client, ENDLESS):  # the child process must hear of a hang-up too
            wait_until(lambda: requests_at(client) == 1)
            time.sleep(0.3)
        answers = [
            client.post("/caption?max_tokens=4", content=p.read_bytes(), timeout=15)
            for p in (CAT, COFFEE, CAT)
        ]
        assert [answer.json()["device"] for answer in answers] == ["cuda0", "cpu", "cpu"]
        assert "the CPU takes over" in client.server.stderr.readline()
