import shutil
import time
from html.parser import HTMLParser

import pytest

from flb_edge.engine.projector import Projector
from flb_edge.evaluation.runs import Run
from tests.evaluation.test_chair import lines
from tests.support.helpers import CAT, COFFEE, ROCKET, assert_one_line, cli, json_lines, start_cli

RULES = ("plain", "cutoff", "flb", "vcd", "icd", "m3id", "flb-nouns", "flb-the")


@pytest.fixture
def labels(tmp_path):
    photos = [shutil.copy(photo, tmp_path / photo.name) for photo in (CAT, COFFEE, ROCKET)]
    (tmp_path / "labels.jsonl").write_text(
        lines({"file_name": photo.name, "objects": ["cat"]} for photo in photos)
    )
    return tmp_path / "labels.jsonl"


@pytest.fixture
def command(labels, tiny_model, tmp_path):
    return (
        "eval",
        "chair",
        labels,
        "--out",
        tmp_path / "run",
        "--model",
        tiny_model,
        "--threads",
        1,
        "--max-tokens",
        12,
    )


@pytest.fixture
def encodings(monkeypatch):
    calls, encode = [], Projector.encode
    monkeypatch.setattr(Projector, "encode", lambda *arguments: calls.append(1) or encode(*arguments))
    return calls


def test_all_arms_share_one_encoding_and_match_single_captions(command, tmp_path, tiny, encodings):
    arms = ",".join(f"{rule}-{draw}" for rule in RULES for draw in ("greedy", "sampled"))
    rows = json_lines(cli(*command, "--arms", arms, "--gamma", 2, "--json").stdout)
    assert [row["n"] for row in rows] == [3] * 16 and rows[0]["arm"] == "plain-greedy"
    assert len(encodings) == 3 * 2  # each photo, and VCD's noisy copy of it
    said = {(r.arm, r.id): r.answers[0] for r in Run(tmp_path / "run").results()}
    assert said["plain-greedy", CAT.name] == said["cutoff-greedy", CAT.name] != said["flb-greedy", CAT.name]
    for method in ("plain", "flb", "icd", "m3id"):
        alone = tiny.caption(
            CAT, method=method, gamma=2, prompt="Please describe this image in detail.", max_tokens=12
        )
        assert said[f"{method}-greedy", CAT.name].startswith(alone.text)


def test_a_killed_run_resumes_with_nothing_lost_or_doubled(command, tmp_path):
    command = (
        *command,
        "--arms",
        "flb-sampled",
        "--max-tokens",
        40,
        "--seeds",
        ",".join(map(str, range(100))),
    )
    answers = tmp_path / "run/answers.jsonl"
    process = start_cli(*command)
    while not answers.exists() and process.poll() is None:
        time.sleep(0.005)
    time.sleep(0.05)
    process.kill()
    process.communicate()
    kept = Run(answers.parent).results()
    assert 0 < len(kept) < 300
    with answers.open("a") as file:
        file.write('{"id": "cut sh')
    assert cli(*command).exit_code == 0
    results = Run(answers.parent).results()
    assert results[: len(kept)] == kept and len({(r.id, r.seed) for r in results}) == len(results) == 300


def test_a_finished_run_and_kept_embeddings_need_no_encoding(command, tmp_path, encodings):
    first = cli(*command, "--embeddings", tmp_path / "kept").stdout
    assert cli(*command).stdout == first
    assert cli(*command, "--embeddings", tmp_path / "kept", "--out", tmp_path / "other").stdout == first
    assert len(encodings) == 3
    assert cli("score", "chair", tmp_path / "run", "--labels", command[2]).stdout == first


def test_settings_and_photos_cannot_be_mixed(command, tmp_path):
    assert cli(*command, "--limit", 2).exit_code == 0
    before = (tmp_path / "run/answers.jsonl").read_bytes()
    assert_one_line(cli(*command, "--gamma", 0.5), 2, "gamma 0.3, not 0.5")
    assert_one_line(cli(*command, "--prompt", "Well?"), 2, "prompt")
    shutil.copy(ROCKET, tmp_path / CAT.name)
    assert_one_line(cli(*command), 2, "another photo")
    assert (tmp_path / "run/answers.jsonl").read_bytes() == before


def test_two_processes_cannot_write_one_run(command, tmp_path):
    with Run(tmp_path / "run").continued({}):
        assert_one_line(cli(*command), 1, "another process")


def test_faults_are_named_before_any_work(command, labels, tmp_path):
    assert_one_line(cli(*command, "--arms", "flb-lucky"), 2, "unknown arm")
    assert_one_line(cli(*command, "--seeds", "1,x"), 2, "--seeds")
    (tmp_path / ROCKET.name).unlink()
    assert_one_line(cli(*command), 1, "rocket.jpg is missing")
    labels.write_text(labels.read_text().replace('"cat"', '"kat"'))
    assert_one_line(cli(*command), 1, "'kat'")
    assert not (tmp_path / "run").exists()


def test_the_report_is_self_contained_and_keeps_text_as_text(labels, tmp_path):
    caption = "A cat <script>alert(1)</script> and a dog."
    (tmp_path / "a.jsonl").write_text(lines([{"file": CAT.name, "caption": caption}]))
    assert (
        cli(
            "score", "chair", tmp_path / "a.jsonl", "--labels", labels, "--html", tmp_path / "r.html"
        ).exit_code
        == 0
    )
    page, tags = (tmp_path / "r.html").read_text(encoding="utf-8"), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page)
    assert [tag for tag, _ in tags].count("svg") == 4 and "script" not in dict(tags)
    assert [(a.get("src") or a["href"])[:10] for _, a in tags if a.keys() & {"src", "href"}] == ["data:image"]
    assert '<mark class="true">cat</mark>' in page and '<mark class="false">dog</mark>' in page


def test_an_adapted_arm_leaves_the_others_alone(command, tmp_path, tiny):
    assert (
        cli(
            *command, "--arms", "adapt,flb", "--length", "long", "--learning-rate", 0.5, "--steps", 1
        ).exit_code
        == 0
    )
    answers = {(result.id, result.arm): result.answers[0] for result in Run(tmp_path / "run").results()}
    assert len(answers) == 6 and Run(tmp_path / "run").settings()["steps"] == 1
    expected = [
        tiny.caption(photo, method="flb", length="long", max_tokens=12).text
        for photo in (CAT, COFFEE, ROCKET)
    ]
    assert [text for (_, arm), text in answers.items() if arm == "flb-greedy"] == expected
    assert_one_line(cli(*command, "--arms", "adapt-sampled"), 2, "no temperature")
