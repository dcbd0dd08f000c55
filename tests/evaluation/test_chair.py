import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flb_edge.evaluation.scorers.word_list import WordList
from tests.support.helpers import assert_one_line, cli, json_lines

WORDS = WordList()
ANSWERS = [
    {"image_id": 1, "caption": "Two dogs chase a dog and a cat.", "truth": ["dog", "person"]},
    {"image_id": 2, "caption": "A man rides a bus.", "truth": ["bus", "person", "car"]},
]
EXPECTED = {"chair_s": 50, "chair_i": 20, "recall": 60, "words": 6.5, "object_score": 70, "n": 2}


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def score(file, *options):
    result = cli("score", "chair", file, "--json", *options)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def hand_worked(scores):
    return {name: scores[name] for name in EXPECTED} == pytest.approx(EXPECTED)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("Hot dogs and a dog's teddy bears.", ["hot dog", "dog", "teddy bear"]),
        ("It is hot, dogs pant.", ["dog"]),
        ("A baby elephant by a passenger train on train tracks.", ["elephant", "train"]),
        (
            "Women with knives, ties, wine glasses, buses and mice.",
            ["person", "knife", "tie", "wine glass", "bus", "mouse"],
        ),
        ("A cat-like carpet.", []),
    ],
)
def test_mentions(text, names):
    assert [mention.name for mention in WORDS.mentions(text)] == names


def test_a_seat_is_no_chair_beside_a_toilet(tmp_path):
    (tmp_path / "words.txt").write_text("Chair,  seat\r\n\r\ntoilet\r\n", encoding="utf-8-sig")
    words = WordList(tmp_path / "words.txt")
    assert [m.name for m in words.mentions("A seat.")] == ["chair"]
    assert [m.name for m in words.mentions("A toilet with its seat up.")] == ["toilet"]


@given(
    st.lists(
        st.sampled_from(["dog", "Hot", "teddy", "bears", "İ", ".", "\n", "'s", "baby"]), max_size=12
    ).map(" ".join)
)
def test_mentions_are_ordered_spans_that_name_their_class(text):
    end = 0
    for mention in WORDS.mentions(text):
        assert end <= mention.start < mention.end
        assert [m.name for m in WORDS.mentions(text[mention.start : mention.end])] == [mention.name]
        end = mention.end


@pytest.mark.parametrize(
    "data",
    [
        lines(ANSWERS).encode(),
        lines(ANSWERS).replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        lines(ANSWERS).encode("utf-16"),
        json.dumps(ANSWERS, indent=2).encode(),
        lines(ANSWERS).replace('["dog", "person"]', '" Dogs; woman,"').replace("truth", "Objects").encode(),
    ],
    ids=["clean", "notepad", "powershell", "list", "typed"],
)
def test_hand_worked_scores_however_the_file_is_saved(tmp_path, data):
    (tmp_path / "a.jsonl").write_bytes(data)
    scores = score(tmp_path / "a.jsonl")
    assert hand_worked(scores) and scores["notes"] == ["word list: flb-edge's own"]


def test_cocos_own_files_add_up(tmp_path):
    images = [{"id": n, "file_name": f"{n}.jpg"} for n in (1, 2)]
    categories = [{"id": i, "name": name} for i, name in enumerate(["dog", "person", "bus"])]
    boxes = [
        {"image_id": image, "category_id": category} for image, category in [(1, 0), (1, 1), (2, 1), (2, 2)]
    ]
    (tmp_path / "i.json").write_text(
        json.dumps({"images": images, "categories": categories, "annotations": boxes})
    )
    (tmp_path / "c.json").write_text(
        json.dumps({"images": images, "annotations": [{"image_id": 2, "caption": "Cars."}]})
    )
    (tmp_path / "a.jsonl").write_text(
        lines({"file": f"x\\{a['image_id']}.jpg", "caption": a["caption"]} for a in ANSWERS)
    )
    assert hand_worked(
        score(tmp_path / "a.jsonl", "--labels", tmp_path / "i.json", "--labels", tmp_path / "c.json")
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no records"),
        (lines(ANSWERS) + '{"image_id": 3,', "line 3: not valid JSON"),
        (lines(ANSWERS).replace('"car"', '"dragon"'), "line 2: the label 'dragon'"),
        (lines(ANSWERS * 2), "line 3: 1 appears twice"),
        (lines(ANSWERS).replace("truth", "x"), "line 1: there is no truth"),
        (lines(ANSWERS).replace("caption", "x"), "line 1: there is no caption"),
    ],
)
def test_bad_files_name_the_line(tmp_path, text, words):
    (tmp_path / "a.jsonl").write_text(text)
    assert_one_line(cli("score", "chair", tmp_path / "a.jsonl"), 1, words)


@pytest.mark.parametrize(
    ("name", "published"), [("regular", (44.6, 12.70, 79.2)), ("vcd", (54.8, 15.23, 79.0))]
)
def test_published_scores(shared, name, published):
    scores = score(shared / f"chair/scored_llava15_{name}.jsonl", "--synonyms", shared / "chair/synonyms.txt")
    assert (scores["chair_s"], scores["chair_i"], scores["recall"]) == pytest.approx(published, abs=0.5)


def test_our_word_list_has_cocos_classes(shared):
    truth = {
        name for photo in json_lines((shared / "coco/train.jsonl").read_text()) for name in photo["truth"]
    }
    assert len(WORDS.classes) == 80 and truth <= set(WORDS.classes)
