"""AMBER, POPE and MME."""

import json
import shutil

import pytest

from flb_edge.evaluation.benchmark import Sources
from flb_edge.evaluation.scorers.pope import Pope
from tests.evaluation.test_chair import lines
from tests.support.helpers import CAT, assert_one_line, cli, json_lines


def scores_of(*arguments):
    result = cli(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return json_lines(result.stdout)[0]


def test_ambers_published_scores(shared):
    scores = scores_of("score", "amber", shared / "amber/responses_llava.json", "--labels", shared / "amber")
    assert (scores["chair"], scores["cover"], scores["cog"]) == pytest.approx((7.3, 51.3, 3.9), abs=0.5)
    assert scores["hal"] == pytest.approx(34.5, abs=1.5)


@pytest.fixture
def amber(tmp_path):
    files = {
        "annotations.json": [
            {"id": 1, "type": "generative", "truth": ["person", "sofa", "sky"], "hallu": ["bird", "sun"]}
        ],
        "relation.json": {
            "person": ["man"],
            "sofa": [],
            "couch": [],
            "sky": [],
            "bird": [],
            "sun": [],
            "sign": [],
        },
        "query_generative.json": [{"id": 1, "image": CAT.name, "query": "Describe this image."}],
        "answers.json": [{"id": 1, "response": "A man on a couch sees birds and a sign."}],
    }
    for name, content in files.items():
        (tmp_path / name).write_text(json.dumps(content))
    (tmp_path / "safe_words.txt").write_text("sign\n")
    return tmp_path


def test_amber_by_hand(amber):
    scores = scores_of("score", "amber", amber / "answers.json", "--labels", amber)
    assert [scores[name] for name in ("chair", "cover", "hal", "cog")] == pytest.approx(
        [25, 200 / 3, 100, 50]
    )


def test_amber_is_generated(amber, tiny_model):
    run = (
        "--out",
        amber / "run",
        "--photos",
        CAT.parent,
        "--model",
        tiny_model,
        "--max-tokens",
        9,
        "--arms",
        "flb",
    )
    assert scores_of("eval", "amber", amber, *run)["words"] > 0


def test_pope_on_the_official_questions(shared, tmp_path):
    official = shared / "pope/coco_pope_adversarial.json"
    questions = json_lines(official.read_text())
    # Right on every "no", and on the "yes" questions of the first half.
    right = [q["label"] == "yes" and q["question_id"] <= 1500 for q in questions]
    answers = ["Yes, there is. It is not small." if yes else "There is no such thing." for yes in right]
    (tmp_path / "ordered.jsonl").write_text(lines({"answer": answer} for answer in answers))
    numbered = [{"question_id": q["question_id"], "text": a} for q, a in zip(questions, answers, strict=True)]
    (tmp_path / "numbered.jsonl").write_text(lines(reversed(numbered)))
    for name in ("ordered.jsonl", "numbered.jsonl"):
        scores = scores_of("score", "pope", tmp_path / name, "--labels", official)
        assert [scores[m] for m in ("accuracy", "precision", "recall", "f1", "yes")] == pytest.approx(
            [75, 100, 50, 200 / 3, 25]
        )
    (tmp_path / "short.jsonl").write_text(lines(numbered[1:]))
    assert_one_line(
        cli("score", "pope", tmp_path / "short.jsonl", "--labels", official), 1, "2999 answers for 3000"
    )


@pytest.mark.parametrize(("split", "absent"), [("popular", "a car"), ("adversarial", "an apple")])
def test_pope_questions_are_built_from_labels(tmp_path, split, absent):
    photos = [["dog"], ["dog", "apple"], ["car"], ["car"], ["car"]]
    (tmp_path / "l.jsonl").write_text(
        lines({"file_name": f"{n}.jpg", "objects": o} for n, o in enumerate(photos))
    )
    there, not_there = Pope(Sources([tmp_path / "l.jsonl"], split=split)).items[0].questions
    assert there.startswith("Is there a dog in") and not_there.startswith(f"Is there {absent} in")


def test_the_real_model_beats_chance_on_pope_questions_from_coco(shared, smolvlm_files, tmp_path):
    run = ("--out", tmp_path, "--model", "smolvlm-256m", "--limit", 3, "--split", "random", "--arms", "flb")
    assert scores_of("eval", "pope", shared / "coco/tune.jsonl", *run)["accuracy"] > 70


def test_mme_by_hand(tmp_path, tiny_model):
    (tmp_path / "count.txt").write_text(
        "a.png\tOne?\tYes\tYes.\na.png\tTwo?\tNo\tno\nb.png\tOne?\tYes\tyes\nb.png\tTwo?\tNo\tMaybe no\n"
    )
    (tmp_path / "code_reasoning.txt").write_text("a.png\tC?\tYes\tNo\r\na.png\tGo?\tNo\tNo\r\n\r\n")
    scores = scores_of("score", "mme", tmp_path)
    assert [scores[name] for name in ("count", "hallucination", "perception", "cognition")] == [
        125,
        125,
        125,
        50,
    ]

    for photo in ("count/a.png", "count/b.png", "code_reasoning/images/a.png"):
        (tmp_path / photo).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CAT, tmp_path / photo)
    assert (
        scores_of("eval", "mme", tmp_path, "--out", tmp_path / "run", "--model", tiny_model, "--arms", "flb")[
            "n"
        ]
        == 3
    )
