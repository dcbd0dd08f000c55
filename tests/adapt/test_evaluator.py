import json
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import CLIPConfig, CLIPImageProcessor, CLIPModel, CLIPProcessor, CLIPTokenizer

from flb_edge import FLBError
from flb_edge.adapt.encoders import Encoders, Features
from flb_edge.adapt.evaluator import Evaluator
from flb_edge.adapt.head import Head
from flb_edge.adapt.negatives import Negatives
from flb_edge.adapt.training import Triplet, train
from tests.support.helpers import CAT, COFFEE, ROCKET, assert_one_line, cli

CAPTIONS = {
    CAT: ["A brown cat sitting on a rug.", "A small cat with green eyes."],
    COFFEE: ["A red cup on top of a table.", "A metal spoon next to a cup."],
    ROCKET: ["A white rocket standing at a pad.", "Four towers behind a rocket."],
}


def test_the_shipped_evaluator_tells_a_true_caption_from_a_false_one(evaluator):
    cat, coffee = "A close-up of a tabby cat.", "A cup of coffee on a saucer."
    for photo, true, false in ((CAT, cat, coffee), (COFFEE, coffee, cat)):
        both = evaluator.check(photo, f"{true}\r\n{false}")
        right, wrong = both.sentences
        assert right.sas > wrong.sas and right.nhp > 0.5 > wrong.nhp == both.nhp


def test_a_long_sentence_is_read_to_its_end(evaluator):
    start = "A cat with " + "long whiskers and soft fur and " * 15
    ends = [evaluator.check(CAT, start + end) for end in ("green eyes", "a bicycle </s> wheel")]
    assert " ".join(score.text for score in ends[0].sentences) == start + "green eyes"
    assert len(ends[0].sentences) > 1 and ends[0].sas != ends[1].sas


def test_negatives_change_one_thing_and_spare_what_the_photo_has():
    negatives = Negatives(["A cat sleeps.", "A dog runs.", "A bird flies."])
    made = negatives.of("A cat is sitting.", ["A dog is standing and a cat is lying."])
    assert made == {"object": "A bird is sitting.", "relation": "A cat is running."}
    assert negatives.of("It is an open one.") == {"attribute": "It is a closed one."}


@given(st.text(max_size=40), st.sampled_from([text for texts in CAPTIONS.values() for text in texts]))
def test_a_negative_always_differs(noise, caption):
    made = Negatives(text for texts in CAPTIONS.values() for text in texts).of(f"{noise} {caption}")
    assert made and f"{noise} {caption}" not in made.values()


@pytest.mark.parametrize(("variant", "learns"), [("triplet", True), ("stacked", True), ("text-only", False)])
def test_a_head_learns_only_if_it_sees_the_image(variant, learns):
    """The pooled features are orthogonal, so their cosine gives nothing away."""
    torch.manual_seed(0)
    things = [Features(torch.eye(4)[index], torch.randn(3, 8)) for index in range(4)]
    triplets = [Triplet(things[0], things[2], things[3]), Triplet(things[1], things[3], things[2])]
    head = train(triplets * 32, "none", "a test", variant, epochs=60)
    images, true, false = zip(*triplets, strict=True)
    assert bool((head(images, true)[0] > head(images, false)[0] + 1).all()) == learns


def test_train_and_then_check(tmp_path):
    labels, out = tmp_path / "metadata.jsonl", tmp_path / "mine.safetensors"
    for photo in CAPTIONS:
        shutil.copy(photo, tmp_path)
    labels.write_text(
        "".join(json.dumps({"file_name": p.name, "text": " ".join(c)}) + "\n" for p, c in CAPTIONS.items())
    )
    assert_one_line(cli("train", labels, "--out", out, "--negatives", 1), 1, "gives 3 examples")
    assert cli("train", labels, "--out", out, "--negatives", 3).exit_code == 0
    assert Head.load(out).design.trained_on == "9 pairs for 3 photos of metadata.jsonl"
    assert_one_line(cli("train", labels, "--out", out), 2, "left alone")
    verdict = json.loads(cli("check", CAT, "A cat. A rocket.", "--evaluator", out, "--json").stdout)
    assert verdict["sentences"][0]["nhp"] > verdict["sentences"][1]["nhp"] == verdict["nhp"]


def test_bad_input_to_check():
    assert_one_line(cli("check", "missing.jpg", "A cat."), 1, "missing.jpg")
    assert_one_line(cli("check", CAT, " "), 2, "empty")
    assert_one_line(cli("check", CAT, "a" * 10_001), 2, "too long")
    assert_one_line(cli("check", CAT, "A cat.", "--evaluator", CAT), 1, "not an evaluator")


def test_another_encoder_and_a_folder_of_sidecars_as_users_save_them(tmp_path, monkeypatch):
    letters = [letter + end for letter in "abcdefghijklmnopqrstuvwxyz." for end in ("", "</w>")]
    vocabulary = {token: id for id, token in enumerate([*letters, "<|startoftext|>", "<|endoftext|>"])}
    small = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = small | {"vocab_size": 56, "max_position_embeddings": 24, "bos_token_id": 54, "eos_token_id": 55}
    monkeypatch.chdir(tmp_path)
    CLIPModel(CLIPConfig(text_config=text, vision_config=small, projection_dim=8)).save_pretrained("clip")
    CLIPProcessor(CLIPImageProcessor(), CLIPTokenizer(vocabulary, [])).save_pretrained("clip")
    for (photo, captions), encoding in zip(CAPTIONS.items(), ("utf-8", "utf-8-sig", "utf-16"), strict=True):
        Path(shutil.copy(photo, tmp_path)).with_suffix(".txt").write_text("\r\n".join(captions), encoding)
    train = ("train", ".", "--out", "mine", "--negatives", 3, "--encoder")
    Path("pairs.jsonl").write_text('{"id": 7, "true": "A cat.", "false": "A dog."}')
    assert_one_line(cli(*train, "clip", "--pairs", "pairs.jsonl"), 1, "no pair")
    assert "9 pairs for 3 photos" in cli(*train, "clip").stderr
    monkeypatch.chdir("clip")
    pieces = [score.text for score in Evaluator("../mine").check(CAT, CAPTIONS[COFFEE][1] * 2).sentences]
    assert len(pieces) > 1 and " ".join(pieces) == CAPTIONS[COFFEE][1] * 2


def test_an_encoder_is_not_downloaded_when_that_is_forbidden():
    with pytest.raises(FLBError, match="downloads are off"):
        Encoders("nobody/nothing", download=False)
