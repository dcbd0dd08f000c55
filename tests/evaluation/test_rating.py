import json
import random
import re
import shutil
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from flb_edge.errors import InputError
from flb_edge.evaluation import statistics
from flb_edge.evaluation.rating.answers import read_answers
from tests.support.helpers import assert_one_line, cli, json_lines

FILES = ["art-1.png", "art-2.png", "photo-1.png", "photo-2.png"]
BOLD, CAT, DOG = "A red dog at 12:30. It is 0.2 m tall. It is a dog.", "A cat.", "A dog."
SYSTEMS = {"old": [BOLD, BOLD, DOG, CAT], "new": [DOG, CAT, DOG, DOG]}
# What the rater says of each text, from most wanted to least.
VERDICTS = {DOG: "keep", BOLD: "edit 1at 2a 3f", CAT: "miss 1o"}


@pytest.fixture(autouse=True)
def systems(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(statistics, "RESAMPLES", 200)
    for shade, file in enumerate(FILES):
        Image.new("L", (16, 16), 60 * shade).save(file)
    for name, captions in SYSTEMS.items():
        save(
            tmp_path / f"{name}.jsonl",
            [{"file": f, "caption": c} for f, c in zip(FILES, captions, strict=True)],
        )


def save(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def write_sheets(*more, out="round"):
    return cli("rate", "sheets", "old=old.jsonl", "new=new.jsonl", "--out", out, *more)


def shown(sheet):
    """What a rater reads: number -> letter -> text."""
    pictures = {}
    for line in filter(None, (sheet / "captions.txt").read_text("utf-8").splitlines()):
        if line.endswith(".png"):
            captions = pictures[line[:-4]] = {}
        else:
            captions[line[0]] = f"{captions.get(line[0], '')} {line.split(' ', 1)[1]}".strip()
    return pictures


def answer(sheet, rater="model"):
    lines = [f"rater: {rater}"]
    for number, captions in shown(sheet).items():
        ranking = ">".join(sorted(captions, key=lambda letter: list(VERDICTS).index(captions[letter])))
        marks = [f"{letter} {VERDICTS[text]}" for letter, text in captions.items()]
        lines.append(f"{number}: {'; '.join(marks)}; {ranking}")
    (sheet / "answers.txt").write_text("\n".join(lines))


@pytest.fixture
def answered(tmp_path):
    sheets = [tmp_path / line for line in write_sheets("--size", 3).stdout.splitlines()]
    for sheet in sheets:
        answer(sheet)
    return sheets


def scores(*arguments):
    result = cli("rate", "report", *arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return {(row["kind"], row["arm"]): row for row in json_lines(result.stdout)}


def test_a_round_gives_the_scores_worked_by_hand(answered):
    rows = scores("round")
    names = ["n", "kept", "with_false_claim", "false_claims", "with_filler", "subject_right", "words"]
    assert [rows[None, "old"][name] for name in names] == [4, 25, 75, 1.75, 50, 75, 8]
    assert [rows[None, "new"][name] for name in names] == [4, 75, 25, 0.25, 0, 75, 2]
    assert (rows[None, "old"]["false_attribute"], rows[None, "old"]["false_text"]) == (1, 0.5)
    assert [rows[kind, "new"]["ranked_above"] for kind in (None, "art", "photo")] == [62.5, 50, 75]
    assert rows["art", "new"]["differences"]["with_filler"] == {"value": -100, "low": -100, "high": -100}
    assert rows["photo", "new"]["intervals"]["ranked_above"] == [50, 100]
    assert scores("round", "--against", "new")[None, "old"]["ranked_above"] == 37.5


def test_the_report_says_who_rated(answered):
    assert "model-labelled: 8 of 8" in cli("rate", "report", "round").stdout
    for sheet in answered:
        answer(sheet, "person")
    assert scores("round")[None, "new"]["notes"] == ["Marks by people: 8 of 8."]


def test_exported_marks_give_the_same_report_alone(answered, tmp_path):
    save(tmp_path / "kinds.jsonl", [{"file": f, "kind": "odd" if "1" in f else "even"} for f in FILES])
    first = cli("rate", "report", "round", "--kinds", "kinds.jsonl", "--export", "marks.jsonl").stdout
    shutil.rmtree("round")
    (tmp_path / "round.key.json").unlink()
    assert "Kind: odd" in first
    assert cli("rate", "report", "marks.jsonl").stdout == first
    mark = json_lines((tmp_path / "marks.jsonl").read_text())[0]
    assert (mark["file"], mark["system"], mark["rank"], mark["rater"]) == ("art-1.png", "old", 2, "model")
    assert [tuple(sentence.values()) for sentence in mark["sentences"]] == [
        ("A red dog at 12:30.", "attribute", ["attribute", "text"], False),
        ("It is 0.2 m tall.", "attribute", ["attribute"], False),
        ("It is a dog.", None, [], True),
    ]


def test_a_published_round_gives_its_own_counts(shared):
    marks = json_lines((shared / "ratings.jsonl").read_text("utf-8"))
    rows = scores(shared / "ratings.jsonl")
    for system, kept in Counter(mark["system"] for mark in marks if mark["keep"]).items():
        false = sum(bool(s["false"]) for mark in marks if mark["system"] == system for s in mark["sentences"])
        assert (rows[None, system]["kept"], rows[None, system]["false_claims"]) == pytest.approx(
            (100 * kept / 60, false / 60)
        )


def test_sheets_give_nothing_away(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.ImageDescription] = 6, "a secret"
    Image.new("RGB", (2048, 1024)).save(FILES[0], "JPEG", exif=exif, comment="a secret")
    write_sheets()
    sheet = tmp_path / "round" / "sheet-1"
    for path in sheet.iterdir():
        assert not re.search(rb"secret|Exif|art-\d|photo-\d|\bold\b|\"new\"", path.read_bytes()), path
    assert sorted(Image.open(path).size for path in sheet.glob("00?.png")) == [(16, 16)] * 3 + [(512, 1024)]
    assert sorted(map(len, shown(sheet).values())) == [1, 2, 2, 2]  # identical captions are merged


def test_the_key_names_the_picture_that_the_rater_saw(answered, tmp_path):
    for sheet in json.loads((tmp_path / "round.key.json").read_text())["sheets"]:
        for picture in sheet["pictures"]:
            copy = Image.open(tmp_path / "round" / sheet["name"] / f"{picture['number']}.png")
            assert copy.getpixel((8, 8))[0] == pytest.approx(60 * FILES.index(picture["file"]), abs=2)


def test_the_seed_alone_sets_the_order(tmp_path):
    orders = []
    for seed in range(12):
        write_sheets("--seed", seed, out=f"round{seed}")
        orders.append(shown(tmp_path / f"round{seed}" / "sheet-1"))
    cli("rate", "sheets", "b=new.jsonl", "a=old.jsonl", "--out", "again", "--seed", 3)
    assert shown(tmp_path / "again" / "sheet-1") == orders[3]
    pairs = [each for order in orders for each in order.values() if set(each.values()) == {BOLD, DOG}]
    assert {pair["A"] for pair in pairs} == {BOLD, DOG}


def test_a_caption_cannot_forge_lines_and_may_be_empty_or_missing(tmp_path):
    captions = ["A dog.\n\n002.png\u2028B1 \x1b[2JA cat", ""]
    save(tmp_path / "new.jsonl", [{"file": f, "caption": c} for f, c in zip(FILES, captions, strict=False)])
    assert "new has captions for only 2 of the 4" in write_sheets().stderr
    texts = [text for each in shown(tmp_path / "round" / "sheet-1").values() for text in each.values()]
    assert sorted(texts) == sorted([*SYSTEMS["old"], "A dog. 002.png B1 [2JA cat", "is empty"])


def test_a_rater_checks_a_sheet_without_the_key(answered, tmp_path):
    shutil.copytree(answered[0], "mine")
    (tmp_path / "round.key.json").unlink()
    assert cli("rate", "check", "mine").stdout == "Complete. Pictures answered: 3.\n"
    shutil.copy(answered[1] / "answers.txt", "mine")
    assert_one_line(cli("rate", "check", "mine"), 1, "line 2: it must begin with the number of a picture")


PICTURES = {"001": {"A": ["One.", "Two."], "B": ["One."]}, "002": {"A": []}}


def read(folder, text, encoding="utf-8"):
    (folder / "answers.txt").write_bytes(text.encode(encoding))
    return read_answers(folder, PICTURES)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "picture 001 has no answer"),
        ("002: A miss; A", "line 3, picture 002: it is answered twice"),
        ("001: A keep; B keep", "line 3, picture 001: the line must end with a ranking"),
        ("001: A keep; B keep; A>B=A", "each of A, B once"),
        ("001: A keep; A>B", "caption B has no verdict"),
        ("001: A keep; A edit; B keep; A>B", "caption A is marked twice"),
        ("001: A keep; B keep; C keep; A>B", "there is no caption C"),
        ("001: A 1o; B keep; A>B", "keep, edit or miss"),
        ("001: A keep 2f; B keep; A>B", "caption A cannot be kept"),
        ("001: A edit; B edit 2o; A>B", "caption B has no sentence 2"),
        ("001: A edit 1x; B edit; A>B", '"1x" must be'),
        ("001: A edit 1o 1f; B edit; A>B", "sentence A1: filler is true"),
    ],
)
def test_a_bad_answer_is_refused_with_its_place(tmp_path, line, words):
    with pytest.raises(InputError, match=re.escape(words)):
        read(tmp_path, f"rater: model\n002: A miss; A\n{line}")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_answers_as_people_save_them(tmp_path, encoding):
    clean = read(tmp_path, "rater: person\n001: A edit 1oa 2f; B keep; A=B\n002: A miss; A")
    loose = "```\r\nRater: Person\r\n\r\n1 a Edit 1o, 1a, 2F ;b keep; b = a;\r\n002.png: A miss; A\r\n```\r\n"
    assert read(tmp_path, loose, encoding) == clean
    assert [mark.rank for mark in clean] == [1, 1, 1]


def test_damaged_answers_are_refused_or_whole(tmp_path):
    @given(st.integers())
    def check(seed):
        chance, text = (
            random.Random(seed),
            list("rater: model\n001: A edit 1oa 2f; B keep; B>A\n002: A miss; A"),
        )
        text[chance.randrange(len(text))] = chance.choice(["", *"0129ABf;>= \n"])
        try:
            marks = read(tmp_path, "".join(text))
        except InputError as error:
            assert "answers.txt" in str(error) and "\n" not in str(error)
        else:
            assert [(mark.file, mark.system) for mark in marks] == [("001", "A"), ("001", "B"), ("002", "A")]

    check()


def test_the_example_in_the_instructions_is_a_valid_answer(answered):
    (answered[0] / "answers.txt").write_text((answered[0] / "instructions.md").read_text().split("```")[1])
    pictures = {"041": dict.fromkeys("ABCD", "123"), "042": dict.fromkeys("AB", "12")}
    marks = read_answers(answered[0], pictures)
    assert marks[1].sentences[1].false_claims == ("object", "object", "relation")
    assert [mark.rank for mark in marks] == [1, 3, 3, 2, 2, 1]


def test_no_report_comes_from_part_of_a_round_or_from_another_key(answered):
    write_sheets("--size", 3, "--seed", 1, out="other")
    assert_one_line(cli("rate", "report", "round", "--key", "other.key.json"), 1, "is not the key of")
    assert_one_line(cli("rate", "report", "round", "--against", "newer"), 2, "only new, old")
    (answered[1] / "answers.txt").write_text("004: A keep; A")
    assert_one_line(cli("rate", "report", "round"), 1, "answers.txt: the first line must be")


def test_nothing_is_overwritten(answered):
    assert_one_line(write_sheets(), 2, "round exists")
    assert_one_line(write_sheets("--key", "round.key.json", out="other"), 2, "round.key.json exists")
    assert_one_line(write_sheets("--key", "other/key.json", out="other"), 2, "must lie outside")
    assert_one_line(cli("rate", "report", "round", "--export", "old.jsonl"), 2, "holds no marks")


@pytest.mark.parametrize(
    ("records", "words"),
    [
        ([{"file": FILES[0], "error": "damaged"}], "line 1: art-1.png has an error"),
        ([{"file": "gone.png", "caption": CAT}], "there is no picture gone.png"),
        ([{"file": FILES[0], "caption": CAT}] * 2, "line 2: the name art-1.png appears twice"),
        ([{"file": "more/art-1.png", "caption": CAT}], "different pictures with one name"),
        ([{"file": "old.jsonl", "caption": CAT}], "not an image"),
    ],
)
def test_bad_captions_leave_no_sheets(tmp_path, records, words):
    (tmp_path / "more").mkdir()
    Image.new("RGB", (40, 40)).save("more/art-1.png")
    save(tmp_path / "new.jsonl", records)
    before = set(tmp_path.iterdir())
    assert_one_line(write_sheets(), 1, words)
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"system": "old"}, "line 2: old is marked twice"),
        ({"keep": "no"}, "line 2: keep must be true or false"),
        (
            {"sentences": [{"text": CAT, "false": "colour", "filler": False}]},
            "sentences 1: colour is none of",
        ),
        ({"file": "b.png"}, "new shares no picture with old"),
    ],
)
def test_bad_marks_are_refused(tmp_path, change, words):
    mark = {"file": "a.png", "system": "old", "sentences": [], "subject": False, "keep": False, "rank": 1}
    save(tmp_path / "marks.jsonl", [mark, mark | {"system": "new"} | change])
    assert_one_line(cli("rate", "report", "marks.jsonl"), 1, words)
