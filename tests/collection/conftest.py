import pytest
from PIL import Image

from tests.support.helpers import CAT, cli


@pytest.fixture
def album(tmp_path):
    folder = tmp_path / "album"
    folder.mkdir()
    return folder


@pytest.fixture
def add(album):
    """Puts small, different photos into the album."""
    cat, angles = Image.open(CAT).resize((64, 48)), iter(range(0, 10**6, 7))

    def add_photos(*names, **options):
        for name in names:
            (album / name).parent.mkdir(parents=True, exist_ok=True)
            cat.rotate(next(angles)).save(album / name, **options)
        return album / names[0]

    return add_photos


@pytest.fixture
def caption(tiny_model, album):
    return lambda *options: cli("caption", album, "--model", tiny_model, "--threads", 1, *options)
