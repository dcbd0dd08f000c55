import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flb_edge import Captioner, load_image
from flb_edge.decoding.interface import View
from flb_edge.engine.context import Context, Size
from tests.support import tiny_llava
from tests.support.helpers import CAT, COFFEE, read

PHOTOS = [load_image(photo, max_side=64) for photo in (CAT, COFFEE)]
CHANGES = st.tuples(
    st.sampled_from(["extend", "fork", "rewind", "close", "read"]), st.integers(0, 9), st.integers(1, 3)
)


@pytest.fixture(scope="module")
def recurrent_model(tmp_path_factory):
    return tiny_llava.write_pair(tmp_path_factory.mktemp("recurrent"), recurrent=True)[0]


@pytest.fixture(scope="module", params=["tiny_model", "recurrent_model"])
def twins(request):
    file = request.getfixturevalue(request.param)
    with Captioner(file, threads=1) as first, Captioner(file, threads=1) as second:
        yield first._session.model, second._session.model


@pytest.fixture
def recurrent(recurrent_model):
    with Captioner(recurrent_model, threads=1) as captioner:
        yield captioner


@pytest.fixture
def counts(monkeypatch):
    """How many tokens each pass of the model reads."""
    found, decode = [], Context.decode
    monkeypatch.setattr(
        Context, "decode", lambda self, *given: found.append(len(given[0])) or decode(self, *given)
    )
    return found


def afresh(model, photo, tokens):
    image_context = model.open_image(photo, "low")
    branch = image_context.ask("?")
    branch.tokens = list(tokens)
    (logits,) = read(model, branch)
    image_context.close()
    return logits


@given(st.lists(CHANGES, max_size=25), st.sampled_from([Size(), Size(cells=256, sequences=6)]))
def test_any_history_of_changes_gives_the_logits_of_a_fresh_start(twins, changes, size):
    model, reference = twins
    model.cache.usual_size = size
    image_contexts = [model.open_image(photo, "low") for photo in PHOTOS]
    branches = [
        (photo, image_context.ask("?")) for photo, image_context in zip(PHOTOS, image_contexts, strict=True)
    ]
    for change, which, amount in changes:
        photo, branch = branches[which % len(branches)]
        if change == "extend":
            branch.extend([270 + which, 270 + amount] * amount)
        elif change == "fork":
            branches.append((photo, branch.fork()))
        elif change == "rewind":
            branch.rewind(min(amount**2, len(branch.tokens) - 1))
        elif change == "close":
            branch.close()
        else:
            read(model, *[branch for _, branch in branches[which % 2 :: amount]])
    together = read(model, *[branch for _, branch in branches])
    for image_context in image_contexts:
        image_context.close()
    for (photo, branch), logits in zip(branches, together, strict=True):
        assert logits == pytest.approx(afresh(reference, photo, branch.tokens), abs=0.1)


def test_pictures_and_views_give_different_logits(tiny):
    image_contexts = [tiny._session.model.open_image(photo, "low") for photo in PHOTOS]
    views = [View(), View(blind=True), View(noise=(500, 0)), View(noise=(500, 1)), View(preface="Squint.")]
    rows = read(
        tiny._session.model, image_contexts[1].ask("?"), *[image_contexts[0].ask("?", view) for view in views]
    )
    assert min(np.abs(a - b).max() for i, a in enumerate(rows) for b in rows[:i]) > 0.2


def test_what_branches_share_is_computed_once(tiny, counts):
    image_context = tiny._session.model.open_image(PHOTOS[0], "low")
    trunk = image_context.ask("?")
    read(tiny._session.model, trunk)
    counts.clear()
    forks = [trunk.fork() for _ in range(3)]
    for fork, last in zip(forks, (272, 272, 273), strict=True):
        fork.extend([270, 271, last])
    read(tiny._session.model, *forks)
    assert counts == [4]


def test_a_recurrent_model_reads_its_text_again_only_once_however_often_it_goes_back(recurrent, counts):
    draft = recurrent._session.model.open_image(PHOTOS[0], "low").ask("?")
    read(recurrent._session.model, draft)
    asked = len(draft.tokens)
    counts.clear()
    for _ in range(8):  # sentences, each kept at its third try
        for attempt in range(3):
            draft.rewind(12 if attempt else 0)
            for _ in range(12):
                draft.extend([270 + attempt])
                read(recurrent._session.model, draft)
    assert sum(counts) <= 8 * 3 * 12 + len(draft.tokens) and len(draft.tokens) == asked + 8 * 12


def test_a_recurrent_models_side_questions_share_their_start(recurrent, counts):
    image_context = recurrent._session.model.open_image(PHOTOS[0], "low")
    questions = [image_context.ask(f"Can you clearly see any {thing}?") for thing in ("dog", "cat", "table")]
    read(recurrent._session.model, *questions[:2])
    for question in questions[:2]:
        question.close()
    counts.clear()
    read(recurrent._session.model, questions[2])
    assert sum(counts) < len(questions[2].tokens) - len("Can you clearly see any")


def test_snapshots_give_way_and_never_make_the_cache_grow(recurrent):
    model = recurrent._session.model
    image_context = model.open_image(PHOTOS[0], "low")
    draft = image_context.ask("?")
    read(model, draft)
    context = model.cache.context
    for step in range(60):
        draft.extend([270 + step % 9] * 10)
        read(model, draft)
        draft.rewind(4)
        (last,) = read(model, draft)
    assert model.cache.context is context
    image_context.close()
    assert last == pytest.approx(afresh(model, PHOTOS[0], draft.tokens), abs=0.1)


def test_the_cache_grows_and_then_shrinks_back(twins):
    model, reference = twins
    model.cache.usual_size = Size()
    afresh(model, PHOTOS[0], [270])
    usual = model.cache.context.size
    image_context = model.open_image(PHOTOS[0], "low")
    branches = [image_context.ask("?") for _ in range(50)]
    read(model, branches[0])
    for number, branch in enumerate(branches):
        branch.extend([4 + number] * 30)
    last = read(model, *branches)[-1]
    image_context.close()
    assert model.cache.context.size.cells > max(1500, usual.cells)
    assert last == pytest.approx(afresh(reference, PHOTOS[0], branches[-1].tokens), abs=0.1)
    afresh(model, PHOTOS[0], [270])
    assert model.cache.context.size == usual


def test_the_text_before_a_picture_is_read_once_for_all_pictures(tiny, counts):
    model = tiny._session.model
    first, second = (model.open_image(photo, "low").ask("?") for photo in PHOTOS)
    read(model, first)
    lead, tail = counts
    read(model, second)
    assert counts == [lead, tail, tail]
