import os
import shutil
import signal
import sys

import pytest

from tests.support.helpers import CAT, COFFEE, assert_one_line, cli, json_lines, start_cli


@pytest.fixture
def caption(tiny_model):
    return lambda *arguments, **options: cli(
        "caption", "--model", tiny_model, "--threads", 1, *arguments, **options
    )


def test_stdout_carries_the_caption_alone(caption, tiny):
    expected = f"{tiny.caption(CAT).text}\n"
    for result in (caption(CAT), caption("-", input=CAT.read_bytes())):
        assert (result.exit_code, result.stdout, result.stderr) == (0, expected, "")


def test_a_bad_file_does_not_stop_the_rest(caption, tmp_path):
    good = shutil.copy(CAT, tmp_path / "テスト 画像.jpg")
    result = caption(tmp_path / "gone.jpg", good, "--json")
    failed, done = json_lines(result.stdout)
    assert_one_line(result, 1, "gone.jpg: cannot read the file")
    assert failed.keys() == {"file", "error"} and done["file"] == str(good)
    assert done.keys() >= {"caption", "finish_reason", "model", "method", "device", "tokens", "seconds"}


@pytest.mark.skipif(sys.platform == "win32", reason="Windows forbids such names")
def test_file_names_cannot_steer_the_terminal(caption, tmp_path):
    sly = shutil.copy(CAT, tmp_path / "a\x1b[2J\nb.png")
    first, second = caption(sly, COFFEE).stdout.splitlines()
    assert r"a\x1b[2J\nb.png: " in first and second.startswith(f"{COFFEE}: ")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--gamma", "-1"], "gamma"),
        (["--lambda", "inf"], "lambda"),
        (["--beta", "nan"], "beta"),
        (["--temperature", "-1"], "temperature"),
        (["--seed", 2**32 - 1], "seed"),
        (["--max-tokens", 0], "max tokens"),
        (["--threads", 0], "threads"),
        (["--length", "huge"], "--length"),
        (["--prompt", " "], "empty"),
        (["--prompt", "x" * 200_000], "too long"),
        (["--model", "smolvlm-9b"], "unknown model"),
        (["--colour"], "--colour"),
        (["-", "-"], "only once"),
    ],
)
def test_wrong_usage(caption, arguments, words):
    assert_one_line(caption(CAT, *arguments), 2, words)


def test_a_prompt_beyond_the_context(caption):
    assert_one_line(caption(CAT, "--prompt", "x" * 3000), 1, "the prompt is too long")


def test_wrong_and_cut_off_models(tiny_pair, tmp_path):
    model, projector = tiny_pair
    cut_model, cut_projector = tmp_path / "cut.gguf", tmp_path / "cut-projector.gguf"
    cut_model.write_bytes(model.read_bytes()[:-40])
    cut_projector.write_bytes(projector.read_bytes()[:-40])
    for pair, words in [
        ((CAT, projector), "not a GGUF"),
        ((tmp_path / "none.gguf", projector), "cannot read"),
        ((projector, projector), "cannot load the model"),
        ((model, model), "not a vision projector"),
        ((cut_model, projector), "corrupted or incomplete"),
        ((model, cut_projector), "cut off"),
    ]:
        assert_one_line(cli("caption", CAT, "--model", pair[0], "--mmproj", pair[1]), 1, words)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal and SIGINT")
def test_text_streams_on_a_terminal_and_ctrl_c_ends_it(smolvlm_files):
    terminal, far_end = os.openpty()
    process = start_cli("caption", COFFEE, "--model", "smolvlm-256m", "--length", "long", stdout=far_end)
    os.close(far_end)
    first = os.read(terminal, 4096)
    process.send_signal(signal.SIGINT)
    assert first.endswith(b".") and process.communicate()[1] == "flb-edge: interrupted\n"
    assert process.returncode == 130
    os.close(terminal)


def test_doctor(smolvlm_files):
    result = cli("doctor")
    assert result.exit_code == 0
    for words in ("llama-cpp-python 0.3.38", "back end", "MiB free", "smolvlm-256m", "pip install"):
        assert words in result.stdout
