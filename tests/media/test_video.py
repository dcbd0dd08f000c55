import io
import sys
from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from flb_edge import FLBError, load_image
from flb_edge.media.images import load_media
from flb_edge.media.video import read_clip
from tests.support.helpers import assert_one_line, cli, noting, serving
from tests.support.media import SCENES, distance, write_clip


def scene_of(image):
    (scene,) = [number for number, scene in enumerate(SCENES) if distance(image, scene) < 12]
    return scene


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {}),
        ("one key frame.mov", {"gop": 999}),
        ("a.mkv", {}),
        ("streamed.webm", {"codec": "libvpx", "container_options": {"live": "1"}}),
        ("fragments.mp4", {"container_options": {"movflags": "frag_keyframe+empty_moov"}}),
        ("a.m2ts", {}),
        ("one key frame.mts", {"gop": 999}),
        ("a.avi", {"codec": "mpeg4"}),
        ("a.wmv", {"codec": "wmv2"}),
        ("a.flv", {}),
        ("a.mpg", {"codec": "mpeg2video"}),
    ],
)
def test_each_scene_once_with_its_time(tmp_path, name, options):
    path = write_clip(tmp_path / name, (0, 1, 1, 1, 2), seconds=3, **options)
    for source in (path, path.read_bytes()):
        clip = load_media(source)
        assert [scene_of(frame.image) for frame in clip.frames] == [0, 1, 2]
        assert [np.digitize(frame.time + 0.01, [3, 12]) for frame in clip.frames] == [0, 1, 2]
        assert clip.duration == pytest.approx(15, abs=0.6) and scene_of(clip.typical) == 1


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_frames_are_upright(tmp_path, degrees, mirrored):
    path = write_clip(tmp_path / "a.mov", prepare=lambda s: s.set_display_rotation(degrees, hflip=mirrored))
    expected = SCENES[0].rotate(degrees, expand=True)
    image = load_image(path)
    assert image.size == expected.size
    assert distance(image, ImageOps.mirror(expected) if mirrored else expected) < 8


def test_pixels_that_are_not_square(tmp_path):
    path = write_clip(
        tmp_path / "a.mp4", prepare=lambda s: setattr(s.codec_context, "sample_aspect_ratio", Fraction(2))
    )
    assert load_image(path).size == (320, 120) and load_image(path, max_side=80).size == (80, 30)


def test_real_clips(shared):
    assert load_image(shared / "media/phone-rotated.mp4").size == (720, 1280)
    clip = load_media(shared / "media/fixed-camera-cars.mp4")
    with_car = [distance(frame.image, clip.typical) > 10 for frame in clip.frames]
    assert (clip.duration, sum(with_car)) == (30.16, 3)


def test_a_long_clip_is_not_read_whole(tmp_path):
    class Counting(io.BytesIO):
        count = 0

        def read(self, size):
            self.count += len(data := super().read(size))
            return data

    file = Counting(write_clip(tmp_path / "a.mp4", (0, 1), seconds=600, codec="mpeg4").read_bytes())
    assert len(read_clip(file).frames) == 2 and file.count < len(file.getvalue()) / 3


def test_the_library_and_the_command_caption_a_clip(tmp_path, smolvlm, tiny_model):
    path = write_clip(tmp_path / "a.mp4")
    caption = smolvlm.caption(path, length="short")
    assert "cat" in caption.text and caption.method == "grounded"
    assert cli("caption", "-", "--model", tiny_model, input=path.read_bytes()).exit_code == 0


def write_sound(path, cover):
    with av.open(str(path), "w") as container:
        sound = container.add_stream("aac", 8000, layout="mono")
        if cover:
            picture = container.add_stream("png", width=160, height=120, pix_fmt="rgb24")
            picture.disposition = av.stream.Disposition.attached_pic
            container.mux(picture.encode(av.VideoFrame.from_image(SCENES[0])) + picture.encode())
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.float32), "fltp", "mono")
        frame.sample_rate = 8000
        container.mux(sound.encode(frame) + sound.encode())
    return path


@pytest.mark.parametrize("cover", [False, True])
def test_sound_alone(tmp_path, cover):
    assert_one_line(cli("caption", write_sound(tmp_path / "a.mp4", cover)), 1, "only sound")


@pytest.mark.parametrize(
    ("name", "flags"), [("a.mp4", {}), ("a.mp4", {"movflags": "faststart"}), ("a.mkv", {})]
)
def test_a_half_copied_clip(tmp_path, capfd, name, flags):
    path = write_clip(tmp_path / name, seconds=20, container_options=flags)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert_one_line(cli("caption", path), 1, "damaged video")
    assert capfd.readouterr().err == ""


@pytest.fixture(scope="module")
def small_clip(tmp_path_factory):
    return write_clip(tmp_path_factory.mktemp("clip") / "a.mp4").read_bytes()


@given(st.integers(0, 10**6), st.binary(min_size=1, max_size=4))
def test_a_damaged_clip_gives_a_picture_or_one_line(small_clip, place, damage):
    place = len(small_clip) - 1 - place % 1500  # in its index, or its last frames
    try:
        image = load_image(small_clip[:place] + damage + small_clip[place + len(damage) :], max_side=64)
        assert isinstance(image, Image.Image)
    except FLBError as error:
        assert "\n" not in str(error)


@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile real.mp4\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nreal.mp4\n#EXT-X-ENDLIST\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nURL/real.mp4\n#EXT-X-ENDLIST\n",
    ],
)
def test_no_playlist_or_address_is_followed(tmp_path, monkeypatch, text):
    monkeypatch.chdir(tmp_path)
    write_clip(tmp_path / "real.mp4")
    with serving(noting(visits := [])) as url:
        (path := tmp_path / "list.mp4").write_text(text.replace("URL", url))
        for source in (path, f"{url}/real.mp4", "file:real.mp4"):
            with pytest.raises(FLBError):
                load_image(source)
    assert not visits


def test_without_the_extra(tmp_path, monkeypatch):
    path = write_clip(tmp_path / "a.mp4")
    monkeypatch.setitem(sys.modules, "av", None)
    assert_one_line(cli("caption", path), 1, "flb-edge[video]")
