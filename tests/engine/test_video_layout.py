"""A clip's frames in the prompt."""

from types import SimpleNamespace

import pytest
from transformers import AutoTokenizer
from transformers.models.smolvlm import processing_smolvlm as reference

from flb_edge.engine.projector import ImageChunk
from flb_edge.media.video import Clip, Frame
from flb_edge.store.catalogue import catalogue
from tests.support.helpers import cli, json_lines
from tests.support.media import SCENES, write_clip

QUESTION = "What happens?"


def clip_of(times, duration):
    return Clip(tuple(Frame(SCENES[n % 3], time) for n, time in enumerate(times)), duration, SCENES[0])


def head_of(captioner, image, detail="low"):
    """With each picture as the digest of its pixels."""
    head = captioner._session.model.open_image(image, detail).ask(QUESTION).prefix.head
    return [item._digest if isinstance(item, ImageChunk) else item for item in head]


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(catalogue()["smolvlm2-500m"].repository)


@pytest.mark.parametrize(
    ("times", "duration"), [([0, 0.9], 0.95), ([6.3, 59.99, 60], 61.7), ([1, 600, 3599, 7261.5], 90_000)]
)
@pytest.mark.parametrize("detail", ["low", "high"])
def test_prompt_token_ids(smolvlm, tokenizer, times, duration, detail):
    """The processor cannot be made without torchvision, so its template and its expansion are run alone."""
    message = {"role": "user", "content": [{"type": "video"}, {"type": "text", "text": QUESTION}]}
    text = tokenizer.apply_chat_template(
        [message], chat_template=reference.DEFAULT_CHAT_TEMPLATE, add_generation_prompt=True, tokenize=False
    )
    processor = SimpleNamespace(
        image_seq_len=64,
        image_token="<image>",
        fake_image_token="<fake_token_around_image>",
        global_image_token="<global-img>",
    )
    inputs = {"video_metadata": [SimpleNamespace(fps=30, timestamps=times, duration=duration)]}
    inputs["pixel_values"] = SimpleNamespace(shape=(1, len(times)))  # where older versions count the frames
    text = text.replace("<video>", reference.SmolVLMProcessor.replace_video_token(processor, inputs, 0))

    branch = smolvlm._session.model.open_image(clip_of(times, duration), detail).ask(QUESTION)
    placeholder = [tokenizer.convert_tokens_to_ids("<image>")]
    ours = [
        t for i in branch.prefix.head for t in (placeholder * i.cells if isinstance(i, ImageChunk) else [i])
    ]
    assert ours + branch.tokens == tokenizer(text)["input_ids"]


def test_the_frames_are_in_order(smolvlm):
    pictures = [item for item in head_of(smolvlm, clip_of([0, 1, 2], 3)) if isinstance(item, str)]
    assert pictures == [head_of(smolvlm, scene)[-1] for scene in SCENES]


def test_a_clip_in_which_nothing_changes_is_a_photo(smolvlm):
    assert head_of(smolvlm, clip_of([2], 5), "medium") == head_of(smolvlm, SCENES[0], "medium")


def test_llava_gets_the_typical_frame(tiny):
    assert head_of(tiny, clip_of([0, 1, 2], 3)) == head_of(tiny, SCENES[0])


def test_every_way_in_shows_the_model_all_frames(smolvlm, tmp_path, monkeypatch):
    class Shown(BaseException):
        pass

    def stop(clip, layout):
        raise Shown(len(clip.frames))

    path = write_clip(tmp_path / "a.mp4", scenes=(0, 1, 2))
    monkeypatch.setattr("flb_edge.engine.projector.lay_out_clip", stop)
    for call in (
        lambda: smolvlm.caption(path),
        lambda: smolvlm.caption(path.read_bytes(), prompt=QUESTION),
        lambda: list(smolvlm.stream(path)),
        lambda: list(smolvlm.caption_many([path])),
    ):
        with pytest.raises(Shown, match="3"):
            call()


@pytest.mark.slow
def test_the_command_tells_of_cars_that_the_typical_frame_lacks(shared, tmp_path):
    (tmp_path / "cars.mp4").symlink_to(shared / "media/fixed-camera-cars.mp4")
    for path in (tmp_path / "cars.mp4", tmp_path):
        (row,) = json_lines(cli("caption", path, "--json", "--model", "smolvlm2-500m").stdout)
        assert "white car" in row["caption"] and row["checked"]
