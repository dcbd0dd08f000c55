import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flb_edge import Captioner, load_image
from flb_edge.decoding.steps import View
from flb_edge.engine.context import Context
from tests.support.helpers import CAT, COFFEE, read

PHOTOS = [load_image(photo, max_side=64) for photo in (CAT, COFFEE)]
CHANGES = st.tuples(
    st.sampled_from(["extend", "fork", "rewind", "close", "read"]), st.integers(0, 9), st.integers(1, 3)
)


@pytest.fixture(scope="module")
def twins(tiny_model):
    with Captioner(tiny_model, threads=1) as first, Captioner(tiny_model, threads=1) as second:
        yield first.model, second.model


def afresh(model, photo, tokens):
    scene = model.look(photo, "low")
    branch = scene.ask("?")
    branch.tokens = list(tokens)
    (logits,) = read(model, branch)
    scene.close()
    return logits


@given(st.lists(CHANGES, max_size=25), st.booleans())
def test_any_history_of_changes_gives_the_logits_of_a_fresh_start(twins, changes, rewinds):
    model, reference = twins
    model.cache.rewinds = rewinds  # as with a recurrent model, whose state cannot be cut short
    scenes = [model.look(photo, "low") for photo in PHOTOS]
    branches = [(photo, scene.ask("?")) for photo, scene in zip(PHOTOS, scenes, strict=True)]
    for change, which, amount in changes:
        photo, branch = branches[which % len(branches)]
        if change == "extend":
            branch.extend([270 + amount] * amount)
        elif change == "fork":
            branches.append((photo, branch.fork()))
        elif change == "rewind":
            branch.rewind(min(amount, len(branch.tokens) - 1))
        elif change == "close":
            branch.close()
        else:
            read(model, *[branch for _, branch in branches[which % 2 :: amount]])
    together = read(model, *[branch for _, branch in branches])
    for scene in scenes:
        scene.close()
    for (photo, branch), logits in zip(branches, together, strict=True):
        assert logits == pytest.approx(afresh(reference, photo, branch.tokens), abs=0.1)


def test_pictures_and_views_give_different_logits(tiny):
    scenes = [tiny.model.look(photo, "low") for photo in PHOTOS]
    views = [View(), View(blind=True), View(noise=(500, 0)), View(noise=(500, 1)), View(preface="Squint.")]
    rows = read(tiny.model, scenes[1].ask("?"), *[scenes[0].ask("?", view) for view in views])
    assert min(np.abs(a - b).max() for i, a in enumerate(rows) for b in rows[:i]) > 0.2


def test_what_branches_share_is_computed_once(tiny, monkeypatch):
    scene = tiny.model.look(PHOTOS[0], "low")
    trunk = scene.ask("?")
    read(tiny.model, trunk)
    counts, decode = [], Context.decode
    monkeypatch.setattr(
        Context, "decode", lambda self, *given: counts.append(len(given[0])) or decode(self, *given)
    )
    forks = [trunk.fork() for _ in range(3)]
    for fork, last in zip(forks, (272, 272, 273), strict=True):
        fork.extend([270, 271, last])
    read(tiny.model, *forks)
    assert counts == [4]


def test_the_cache_grows_and_then_shrinks_back(twins):
    model, reference = twins
    scene = model.look(PHOTOS[0], "low")
    branches = [scene.ask("?") for _ in range(50)]
    read(model, branches[0])
    for number, branch in enumerate(branches):
        branch.extend([4 + number] * 30)
    last = read(model, *branches)[-1]
    scene.close()
    assert model.cache.context.size.cells > 1500
    assert last == pytest.approx(afresh(reference, PHOTOS[0], branches[-1].tokens), abs=0.1)
    afresh(model, PHOTOS[0], [270])
    assert model.cache.context.size == model.cache.usual_size
