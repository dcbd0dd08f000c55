import numpy as np
import pytest
from PIL import Image

from flb_edge import Captioner
from flb_edge.engine import clip
from tests.support import tiny_llava


# When the second case fails, mtmd has been corrected, and our correction must go.
@pytest.mark.parametrize(("description", "row"), [(clip.DESCRIPTION, 6), (None, 5)])
def test_a_patch_of_llavas_picture_reaches_its_own_token(tmp_path, description, row):
    plain = Image.new("RGB", (56, 56), "grey")
    marked = plain.copy()
    marked.paste("red", (28, 14, 42, 28))  # the seventh of 4 by 4
    model, _ = tiny_llava.write_pair(tmp_path, description=description)
    with Captioner(model, threads=1) as captioner:
        look = captioner._session.model.prompts.projector.prepare
        before, after = (look(image, "low").parts[0].encode() for image in (plain, marked))
    assert np.linalg.norm(after - before, axis=1).argmax() == row
