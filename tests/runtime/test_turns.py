"""Threads, paused streams, forks and exits: nothing may wait for ever."""

import asyncio
import faulthandler
import itertools
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.concurrency import iterate_in_threadpool

from flb_edge import Cancelled, FLBError, UsageError
from flb_edge.engine.context import Context
from flb_edge.runtime.turns import Turns
from tests.runtime.test_batching import PICTURES
from tests.support.helpers import CAT

OPTIONS = {"method": "flb", "length": "long", "max_tokens": 40}
forks = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")


@pytest.fixture(autouse=True)
def deadline():
    faulthandler.dump_traceback_later(300, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()


@pytest.fixture
def texts(tiny):
    return [tiny.caption(picture, **OPTIONS).text for picture in PICTURES]


def paused(tiny, picture=PICTURES[0]):
    stream = tiny.stream(picture, **OPTIONS)
    return stream, next(stream)


def test_streams_from_a_thread_pool(tiny, texts):
    async def whole(picture):
        return "".join([piece async for piece in iterate_in_threadpool(tiny.stream(picture, **OPTIONS))])

    async def all_at_once():
        return await asyncio.gather(*map(whole, PICTURES * 8))  # more than Starlette's 40 threads

    assert asyncio.run(all_at_once()) == texts * 8


def test_threads_take_turns(tiny, texts):
    with ThreadPoolExecutor(4) as pool:
        assert (
            list(pool.map(lambda picture: tiny.caption(picture, **OPTIONS).text, PICTURES * 2)) == texts * 2
        )


def test_a_paused_stream_holds_up_nobody_and_loses_nothing(tiny, texts):
    stream, first = paused(tiny)
    assert tiny.caption(PICTURES[1], **OPTIONS).text == texts[1]
    assert first != texts[0] and first + "".join(stream) == texts[0]


def test_nor_does_an_endless_caption_many(tiny, texts):
    results = tiny.caption_many(itertools.cycle(PICTURES), **OPTIONS)
    for index in range(30):
        assert next(results)[1].text == texts[index % 6]
        if index % 7 == 0:
            assert tiny.caption(PICTURES[2], **OPTIONS).text == texts[2]


def test_a_call_from_inside_a_call_is_refused(tiny):
    with pytest.raises(UsageError, match="inside"):
        list(tiny.caption_many(tiny.caption(CAT) and CAT for _ in range(2)))


def test_cancel_reaches_paused_running_and_waiting_calls(tiny, texts):
    stream, _ = paused(tiny)
    tiny.cancel()
    with pytest.raises(Cancelled):
        next(stream)
    with ThreadPoolExecutor(2) as pool, tiny._session.exclusive():
        waiters = [pool.submit(tiny.caption, CAT) for _ in range(2)]
        while len(tiny._session.turns._queue) < 3:
            time.sleep(0.01)
        tiny.cancel()
        assert all(isinstance(waiter.exception(30), Cancelled) for waiter in waiters)
    assert tiny.caption(PICTURES[0], **OPTIONS).text == texts[0]


def test_an_error_goes_to_the_stream_that_caused_it(tiny, texts, monkeypatch):
    stream, _ = paused(tiny)

    def fail_once(*arguments):
        monkeypatch.undo()
        raise ZeroDivisionError

    monkeypatch.setattr(Context, "decode", fail_once)
    assert tiny.caption(PICTURES[1], **OPTIONS).text == texts[1]
    with pytest.raises(ZeroDivisionError):
        list(stream)


def test_closing_lets_another_threads_stream_finish(tiny, texts):
    with ThreadPoolExecutor(1) as pool:
        stream, first = pool.submit(paused, tiny).result()
    tiny.close()
    assert first + "".join(stream) == texts[0]
    with pytest.raises(FLBError, match="closed"):
        tiny.caption(CAT)


@given(st.integers(0, 2**32), st.integers(1, 4))
def test_any_order_of_reading_and_dropping_keeps_streams_apart(seed, threads):
    turns, in_cache = Turns(), []

    def steps(name):
        for part in range(2):
            in_cache.append(name)
            try:
                for index in range(3):
                    time.sleep(0)
                    assert in_cache == [name]
                    yield name, part, index
            finally:
                in_cache.remove(name)
            yield None

    def reader(thread):
        choose = random.Random(seed + thread)
        streams = {(thread, n): (turns.run(steps((thread, n))), []) for n in range(3)}
        while streams:
            name = choose.choice(list(streams))
            stream, seen = streams[name]
            if choose.random() < 0.1:
                streams.pop(name)[0].close()
            elif item := next(stream, None):
                seen.append(item)
            else:
                assert streams.pop(name)[1] == [(name, part, i) for part in range(2) for i in range(3)]

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(reader, range(threads)))
    with turns.exclusive():
        assert not in_cache


def run(program, tiny_model):
    opening = """
import atexit, multiprocessing, sys, threading
last_of_all = []
atexit.register(lambda: [function() for function in last_of_all])
from PIL import Image
from flb_edge import Captioner, UsageError
picture = Image.new("RGB", (64, 64), "red")
def text(captioner): return captioner.caption(picture, method="plain", max_tokens=2).text
def forked(function):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(function).get(60)
def refusal(function):
    try: forked(function)
    except UsageError as error: return str(error)
"""
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", opening + program, tiny_model]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@forks
def test_a_forked_worker_can_use_a_new_captioner_or_its_parents(tiny_model):
    program = """
from flb_edge.engine import build
def new(): return text(Captioner(sys.argv[1], threads=2, device="cpu"))
def inherited(): return text(captioner)
build.gpu_backends = list
with Captioner(sys.argv[1], threads=2, device="cpu") as captioner:
    assert text(captioner) == forked(inherited) == text(captioner)
    with captioner._session.exclusive():
        print(refusal(inherited))
assert forked(new) == new()
build.gpu_backends = lambda: ["cuda"]
print(refusal(new))
"""
    at_work, with_gpu = run(program, tiny_model).splitlines()
    assert "make a new one" in at_work and '"spawn"' in with_gpu


def test_an_unclosed_captioner_leaves_quietly_beside_pytorch(tiny_model):
    pytest.importorskip("torch")
    program = """
import torch
idle, streaming, busy = (Captioner(sys.argv[1], threads=1) for _ in range(3))
text(idle)
next(stream := streaming.stream(picture, method="flb", length="long"))
started, exiting = threading.Event(), threading.Event()
def stalled():
    yield from [picture] * 2
    started.set()
    threading.Event().wait()
threading.Thread(target=list, args=[busy.caption_many(stalled())], daemon=True).start()
started.wait()
def late():
    exiting.wait()
    text(idle)
(latecomer := threading.Thread(target=late, daemon=True)).start()
last_of_all += [exiting.set, latecomer.join]
"""
    run(program, tiny_model)
