"""Each family of the catalogue, converted by llama.cpp, against transformers. `-s` prints the differences."""

import json
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from llama_cpp import Llama
from PIL import Image, ImageOps

from flb_edge import Captioner, FLBChatHandler, load_image
from flb_edge.decoding.interface import View
from flb_edge.decoding.messages import Message
from flb_edge.engine import clip, tiles
from flb_edge.engine.context import Size
from flb_edge.engine.projector import ImageChunk
from tests.families.references import WINDOW
from tests.runtime import rpc
from tests.support.helpers import CAT, COFFEE, ROCKET, ROOT, about, read

pytestmark = pytest.mark.slow

QUESTION = "Please describe this image in detail."
PHOTO, OTHER = load_image(COFFEE), load_image(CAT)
# Large enough for tiles, with a grain that is lost if it is scaled down on the way
GRAIN = Image.fromarray(np.random.default_rng(0).integers(0, 256, (1000, 1100, 3), np.uint8))
LARGE = Image.blend(PHOTO.resize(GRAIN.size), GRAIN, 0.5)
TOLERANCE = 0.02  # on any one logit; they spread by about 1


def asking(question=QUESTION):
    return {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": question}]}


def words(count, seed=0):
    """Ordinary tokens in every family's vocabulary."""
    return np.random.default_rng(seed).integers(280, 400, count).tolist()


def ids(reference, head, tail):
    placeholder = [reference.model.config.image_token_id]
    return [
        t for item in head for t in (placeholder * item.cells if isinstance(item, ImageChunk) else [item])
    ] + tail


def difference(ours, theirs):
    """The converter drops the rows that pad Gemma's vocabulary."""
    return float(np.abs(ours - theirs[: len(ours)]).max())


def difference_over_steps(captioner, reference, detail="low"):
    more = words(4)
    expected = reference.logits(reference.inputs([asking()], [LARGE], detail), more)
    with closing(captioner._session.model.open_image(LARGE, detail)) as image_context:
        branch, found = image_context.ask(QUESTION), []
        for token in (*more, 0):
            found += read(captioner._session.model, branch)
            branch.extend([token])
    return max(map(difference, found, expected))


@pytest.mark.parametrize("detail", ["low", "medium", "high"])
def test_prompt_ids(captioner, reference, detail):
    for size in [(600, 400), (427, 640), (512, 512), (257, 27), (2048, 256), (1025, 513), (2048, 1536)]:
        image = PHOTO.resize(size)
        branch = captioner._session.model.open_image(image, detail).ask(QUESTION)
        expected = reference.inputs([asking()], [image], detail)["input_ids"][0].tolist()
        assert ids(reference, branch.prefix.head, branch.tokens) == expected, size


@pytest.mark.parametrize("detail", ["low", "medium"])
def test_logits_over_several_steps(captioner, reference, name, detail):
    found = difference_over_steps(captioner, reference, detail)
    print(f"{name}, {detail}: {found:.4f}")
    assert found < TOLERANCE


def test_logits_through_forks_rewinds_and_side_questions(captioner, reference, name):
    """Two pictures share the cache, and the text grows past Gemma's sliding window."""
    image_contexts = [(captioner._session.model.open_image(image, "low"), image) for image in (PHOTO, OTHER)]
    origins, found = {}, []

    def ask(which, question):
        branch = image_contexts[which][0].ask(question)
        origins[branch] = reference.inputs([asking(question)], [image_contexts[which][1]]), len(branch.tokens)
        return branch

    def fork(branch, tokens):
        origins[twig := branch.fork()] = origins[branch]
        twig.extend(tokens)
        return twig

    def check(*branches):
        for branch, logits in zip(branches, read(captioner._session.model, *branches), strict=True):
            inputs, asked = origins[branch]
            found.append(difference(logits, reference.logits(inputs, branch.tokens[asked:])[-1]))

    trunk, neighbour = ask(0, QUESTION), ask(1, QUESTION)
    trunk.extend(words(60))
    check(trunk, neighbour)
    left, right = fork(trunk, words(9, seed=1)), fork(trunk, words(3, seed=2))
    check(left, right)
    check(*(ask(0, f"Answer yes or no. Can you clearly see any {thing}?") for thing in ("dog", "red cup")))
    left.rewind(30)
    trunk.rewind(1)
    check(left, trunk, fork(neighbour, words(2)))
    left.extend(words(5, seed=3))
    right.rewind(24)
    check(right, left)
    print(f"{name}, forks: {max(found):.4f}")
    assert max(found) < TOLERANCE


def test_a_conversation_about_two_pictures(captioner, reference):
    messages = [
        Message("system", ["Be brief."]),
        Message("user", [PHOTO, QUESTION]),
        Message("assistant", ["A cup."]),
        Message("user", [OTHER, "And this one?\n"]),
    ]
    same = [{"role": "system", "content": "Be brief."}, asking(), {"role": "assistant", "content": "A cup."}]
    inputs = reference.inputs([*same, asking("And this one?\n")], [PHOTO, OTHER])
    model = captioner._session.model
    pictures = [model.open_image(load_image(i), "low").picture() for m in messages for i in m.images]
    prompt = model.prompts.read(messages, pictures)
    assert ids(reference, prompt.head, prompt.tail) == inputs["input_ids"][0].tolist()
    (logits,) = read(captioner._session.model, captioner._session.model.prompt_context().begin(prompt))
    assert difference(logits, reference.logits(inputs)[0]) < TOLERANCE


def test_the_view_without_the_picture(captioner, reference):
    (logits,) = read(
        captioner._session.model,
        captioner._session.model.open_image(PHOTO, "low").ask(QUESTION, View(blind=True)),
    )
    inputs = reference.inputs([{"role": "user", "content": QUESTION}], [])
    assert difference(logits, reference.logits(inputs)[0]) < TOLERANCE


def test_the_handler_in_an_apps_own_llama(families, reference, name):
    seen = []

    def note(input_ids, scores):
        seen.append((input_ids[-1], np.array(scores)))
        return scores

    file = families[name].file
    handler = FLBChatHandler(next(file.parent.glob("mmproj*")))
    with closing(Llama(str(file), chat_handler=handler, n_ctx=1024, n_threads=1, verbose=False)) as llama:
        llama.create_chat_completion(about(CAT), max_tokens=2)  # it must leave nothing behind
        llama.create_chat_completion(about(COFFEE, QUESTION), max_tokens=4, logits_processor=[note])
    drawn, found = zip(*seen, strict=True)
    expected = reference.logits(reference.inputs([asking()], [PHOTO]), [int(token) for token in drawn[1:]])
    assert len(found) == 4 and max(map(difference, found, expected)) < TOLERANCE


def test_a_batch_is_captioned_as_its_photos_are_alone(captioner):
    photos, options = [CAT, COFFEE, ROCKET], {"method": "flb", "max_tokens": 8}
    alone = [captioner.caption(photo, **options).text for photo in photos]
    assert [caption.text for _, caption in captioner.caption_many(photos, **options)] == alone
    assert len(set(alone)) > 1


@pytest.mark.skipif(not rpc.is_built_in(), reason="needs an engine built with -DGGML_RPC=ON")
def test_offloading_agrees_with_the_cpu(families, name, tmp_path):
    device = rpc.Server(tmp_path / "rpc.log")
    command = [sys.executable, "-m", "tests.runtime.compare", families[name].file, device.endpoint]
    try:
        found = json.loads(subprocess.check_output(command, cwd=ROOT))
    finally:
        device.kill()
    del found["cpu"]
    assert (found["all"]["cache"], found["all"]["projector"]) == (["RPC"], "RPC")
    assert max(each["kl"] for each in found.values()) < 1e-4


@pytest.mark.parametrize("name", ["gemma-3-4b"])
@pytest.mark.parametrize("is_guarded", [True, False])
def test_going_back_to_where_the_sliding_window_has_passed(captioner, reference, is_guarded, monkeypatch):
    if not is_guarded:
        monkeypatch.setattr(captioner._session.model.cache, "_window", 0)
    captioner._session.model.cache.usual_size = Size(cells=2048)
    branch = captioner._session.model.open_image(PHOTO, "low").ask(QUESTION)
    asked, neighbour = len(branch.tokens), branch.fork()
    neighbour.extend(words(5, seed=1))
    branch.extend(words(WINDOW + 100))
    read(captioner._session.model, neighbour, branch)
    neighbour.rewind(5)  # llama.cpp looks for free cells from here on, and so comes to the branch's oldest
    neighbour.extend(words(90, seed=2))
    read(captioner._session.model, neighbour)
    branch.rewind(150)
    (logits,) = read(captioner._session.model, branch)
    expected = reference.logits(reference.inputs([asking()], [PHOTO]), branch.tokens[asked:])[-1]
    assert (difference(logits, expected) < TOLERANCE) == is_guarded


def one_position_too_many(patch):
    make = ImageChunk.__init__
    patch.setattr(
        ImageChunk, "__init__", lambda p, *a: make(p, *a) or setattr(p, "positions", p.positions + 1)
    )


def causal_mask(patch):
    def token_by_token(self, context, sequence, position):
        """mtmd lets a batch see all of itself, so batches of one make the mask causal."""
        with patch.context() as inner:
            inner.setattr("llama_cpp.llama_n_ubatch", lambda context: 1)
            self.needs_one_batch = False
            feed(self, context, sequence, position)

    feed = ImageChunk.feed
    patch.setattr(ImageChunk, "feed", token_by_token)


def shrunk_to_512(patch):
    def choose(*arguments):
        layout = choose_layout(*arguments)
        return lambda image, detail: layout(ImageOps.contain(image, (512, 512)), detail)

    choose_layout = tiles.choose_layout
    patch.setattr(tiles, "choose_layout", choose)


def laid_out_by_mtmd(patch):
    patch.setattr(tiles, "choose_layout", lambda *arguments: None)


def class_token_last(patch):
    patch.setattr(clip, "_put_class_token_first", type(clip._put_class_token_first)())


def a_layer_short(patch):
    patch.setattr(clip, "_with_every_layer", lambda reader, path: reader.data.filename)


@pytest.mark.parametrize(
    ("name", "fault"),
    [
        ("qwen3-vl-2b", one_position_too_many),
        ("gemma-3-4b", causal_mask),
        ("gemma-3-4b", shrunk_to_512),
        ("gemma-3-4b", laid_out_by_mtmd),
        ("internvl3-1b", laid_out_by_mtmd),
        ("internvl3-1b", shrunk_to_512),
        ("llava-1.5-7b", class_token_last),
        ("llava-1.5-7b", a_layer_short),
    ],
)
def test_a_fault_is_detected(families, reference, name, fault, monkeypatch):
    fault(monkeypatch)
    with Captioner(families[name].file, threads=1) as captioner:
        found = difference_over_steps(captioner, reference)
    print(f"{name}, {fault.__name__}: {found:.4f}")
    assert found > 2 * TOLERANCE
