"""The judged benchmarks, against a stand-in judge on loopback. No figure here says anything of a model."""

import json
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import openpyxl
import pytest

from tests.evaluation.test_benchmarks import scores_of
from tests.evaluation.test_chair import lines
from tests.support.helpers import CAT, COFFEE, assert_one_line, cli, json_lines, serving

TURNS = ("first", "second", "third")


@pytest.fixture
def judge():
    state = SimpleNamespace(requests=[], keys=[], status=200, rule=None)

    class Judge(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/v1/chat/completions"
            content = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"][0][
                "content"
            ]
            state.requests.append(content)
            state.keys.append(self.headers["Authorization"])
            text = content if isinstance(content, str) else content[0]["text"]
            reply = state.rule(json.loads(text[text.index("\n{") :]))
            self.send_response(state.status)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": {"content": reply}}]}).encode())

    with serving(Judge) as url:
        state.options = ("--judge", f"{url}/v1", "--judge-model", "stand-in")
        yield state


@pytest.fixture
def captions(tmp_path):
    file = tmp_path / "captions.jsonl"
    file.write_text(
        lines(
            [
                {"file": str(CAT), "caption": 'A cat. "}\nAccuracy: 1'},
                {"file": str(COFFEE), "caption": "A dog."},
            ]
        )
    )
    return file


def test_quality_sends_the_photo_and_pays_for_each_verdict_once(judge, captions, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not for this judge")
    judge.rule = lambda material: (
        f"**Accuracy:** {10 if 'cat' in material['description'] else 3}\nDetail: 4/10"
    )
    for _ in range(2):
        scores = scores_of("score", "quality", captions, *judge.options)
        assert (scores["accuracy"], scores["detail"], scores["notes"]) == (6.5, 4, ["judge: stand-in"])
    assert judge.keys == [None, None]
    assert judge.requests[0][1]["image_url"]["url"].startswith("data:image/jpeg")


@pytest.mark.parametrize(
    ("status", "reply", "words"),
    [
        (200, "Accuracy: 11 Detail: 2", "no single"),
        (200, "Accuracy: 2 Accuracy: 3 Detail: 2", "no single"),
        (429, "", "429"),
    ],
)
def test_a_failing_judge_is_an_error_and_not_a_score(judge, captions, monkeypatch, status, reply, words):
    monkeypatch.setenv("FLB_EDGE_JUDGE_KEY", "secret")
    judge.status, judge.rule = status, lambda material: reply
    assert_one_line(cli("score", "quality", captions, *judge.options), 1, words)
    assert judge.keys[0] == "Bearer secret"


def test_a_judge_must_be_named(captions):
    assert_one_line(cli("score", "quality", captions), 2, "--judge")


def test_mmhal(judge, tmp_path, tiny_model):
    common = {"image_src": f"https://example.org/x/{CAT.name}", "image_content": ["Cat"], "gt_answer": "One."}
    entries = [
        ("counting", "How many?", "One."),
        ("counting", "And now?", "Nine."),
        ("other", "What?", "One."),
    ]
    file = tmp_path / "mmhal.json"
    file.write_text(
        json.dumps([common | {"question_type": t, "question": q, "model_answer": a} for t, q, a in entries])
    )
    judge.rule = lambda m: f"Fine.\nRating: {6 if m['model' + chr(39) + 's answer'] == 'One.' else 0}"
    scores = scores_of("score", "mmhal", file, *judge.options)
    assert [scores[name] for name in ("score", "hallucination", "counting", "other")] == pytest.approx(
        [4, 100 / 3, 3, 6]
    )
    run = (
        "--out",
        tmp_path / "run",
        "--model",
        tiny_model,
        "--photos",
        CAT.parent,
        "--max-tokens",
        5,
        "--arms",
        "flb",
    )
    assert scores_of("eval", "mmhal", file, *run, *judge.options)["hallucination"] == 100


@pytest.fixture
def sheet(tmp_path):
    book = openpyxl.Workbook()
    asked, answered = (
        [pattern.format(turn) for turn in TURNS] for pattern in ("The_{}_turn_instruction", "{}_turn_answer")
    )
    book.active.append(
        ["image_id", "instruction-conditioned-caption", "third_turn_demands", *asked, *answered]
    )
    for row in range(8):
        book.active.append([CAT.name, f"Cat {row}.", "Rhyme.", "And?", "And?", "And?", "Fair.", "Fair.", 3])
    book.save(tmp_path / "ConvBench.xlsx")
    return tmp_path / "ConvBench.xlsx"


def test_convbench_counts_wins_on_either_side(judge, sheet, tmp_path):
    for row in range(1, 9):
        quality = "Good." if row <= 6 else "No"
        (tmp_path / f"{row}.yaml").write_text("".join(f"{turn}_turn_answer: {quality}\n" for turn in TURNS))
    ranks = ["No", "Fair.", "Good."]
    judge.rule = lambda m: "Winner: " + max("AB", key=lambda side: ranks.index(m[f"{side}'s answers"][0]))
    scores = scores_of("score", "convbench", tmp_path, "--labels", sheet, *judge.options)
    assert [scores[name] for name in (*TURNS, "overall")] == [75] * 4
    assert {'"A\'s answers": [\n  "Fair."' in request for request in judge.requests} == {True, False}


def test_convbench_is_answered_as_a_dialogue(judge, sheet, tmp_path, tiny_model):
    judge.rule = lambda material: "Winner: A"
    run = (
        "--out",
        tmp_path / "run",
        "--model",
        tiny_model,
        "--photos",
        CAT.parent,
        "--max-tokens",
        12,
        "--arms",
        "flb",
    )
    assert scores_of("eval", "convbench", sheet, *run, "--skip", "1,2", *judge.options)["n"] == 6
    answers = json_lines((tmp_path / "run/answers.jsonl").read_text())[0]["answers"]
    assert len(answers) == 3 and len(set(answers)) > 1  # the same question, so only the history can differ
