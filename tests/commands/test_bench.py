import json
import sys
import time

import psutil
import pytest

from flb_edge import Captioner
from flb_edge.engine.context import Context
from tests.support.helpers import assert_one_line, cli


def test_the_figures_follow_the_engines_speed(tiny_model, monkeypatch):
    decode = Context.decode
    monkeypatch.setattr(Context, "decode", lambda *arguments: time.sleep(0.02) or decode(*arguments))
    figures = json.loads(cli("bench", "--model", tiny_model, "--threads", 1, "--tokens", 6, "--json").stdout)
    assert 20 < figures["tokens_per_second"] < 50 and figures["first_token_seconds"] >= 0.04
    assert 0 < figures["flb_percent"] < 5 and 0 < figures["photos_per_minute"] < 60 * 12 / (7 * 0.02)
    assert figures["folder_peak_mb"] >= figures["peak_mb"] > 50 and figures["device"] == "cpu"


def test_the_table_and_a_caption_that_cannot_fit(tiny_model):
    bench = ("bench", "--model", tiny_model, "--threads", 1, "--photos", 2, "--tokens")
    assert "photos a minute, at 4 tokens each" in cli(*bench, 4).stdout
    assert_one_line(cli(*bench, 1), 2, "--tokens")
    assert "tokens fit in the model's context" in cli(*bench, 4096).stderr


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's account of memory")
def test_loading_leaves_unread_weights_out_of_memory(smolvlm_files):
    def resident():
        return sum(
            each.rss for each in psutil.Process().memory_maps() if each.path == str(smolvlm_files.model)
        )

    before = resident()
    with Captioner(smolvlm_files, device="cpu"):
        assert resident() - before < smolvlm_files.model.stat().st_size / 4
