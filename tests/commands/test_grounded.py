"""The default method on the real model, with explain and tune."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from PIL import Image

from flb_edge import Captioner, load_image
from flb_edge.decoding.grounded.verifier import Verifier
from flb_edge.evaluation import tuning
from flb_edge.options import Profile
from flb_edge.store import hub, profiles, storage
from flb_edge.store.resolve import default_model
from tests.evaluation.test_chair import lines
from tests.support.helpers import ASTRONAUT, CAT, COFFEE, assert_one_line, cli, run_program


def test_the_model_tells_what_is_there_from_what_is_not(smolvlm):
    with (
        closing(smolvlm._session.model.open_image(load_image(COFFEE), "low")) as image_context,
        closing(Verifier(image_context)) as verifier,
    ):
        answers = run_program(smolvlm._session.model, verifier.ask(["cup", "spoon", "giraffe"]))
    assert min(answers["cup"], answers["spoon"]) > smolvlm._session.profile.absent_below > answers["giraffe"]


def test_json_gives_objects_and_what_was_dropped(smolvlm):
    record = json.loads(
        cli("caption", ASTRONAUT, "--model", "smolvlm-256m", "--length", "long", "--json").stdout
    )
    assert record["method"] == "grounded" and record["dropped"][0].keys() == {"text", "reason", "object"}
    assert len(record["objects"]) > 1
    for sighting in record["objects"]:
        assert sighting["name"] in record["caption"].lower() and 0.5 <= sighting["confidence"] <= 1


@pytest.mark.parametrize("color", ["white", "black"])
def test_a_blank_picture_is_called_that(smolvlm, color):
    caption = smolvlm.caption(Image.new("RGB", (640, 480), color))
    assert (caption.text, caption.objects) == (f"A blank {color} picture.", ())


def test_a_question_about_someone_who_is_not_there_says_so(smolvlm):
    absent, there = (
        smolvlm.caption(photo, prompt="What is the person doing?") for photo in (COFFEE, ASTRONAUT)
    )
    assert (absent.text, absent.checked) == ("There is no person in the picture.", True)
    assert there.checked and "no person" not in there.text
    assert not smolvlm.caption(COFFEE, method="flb", max_tokens=8).checked


def test_a_released_profile_opens_and_gets_the_catalogues_calibration(smolvlm_files, empty_store):
    settings = {"gamma": 0.5, "lam": 0.02, "beta": 0.1, "schedule": "increasing", "confidence": 0.9}
    settings |= {"opening_confidence": 0.5, "opening": True}
    profiles.path_for(smolvlm_files).parent.mkdir(parents=True)
    profiles.path_for(smolvlm_files).write_text(json.dumps({"format": 1, "profile": settings}))
    profile = profiles.load_profile(smolvlm_files)
    assert profiles.tuned(profile) == settings
    assert profile.calibration == profiles.shipped_profile(smolvlm_files).calibration != {}


def test_a_machine_with_only_the_earlier_default_keeps_it(tiny_pair, empty_store, monkeypatch):
    def store(name):
        with storage.staging_folder(name) as scratch:
            model, projector = (Path(shutil.copy(file, scratch)) for file in tiny_pair)
            storage.publish(name, model, projector, "owner/repository", "main", scratch)

    assert default_model() == "smolvlm2-500m"
    monkeypatch.setattr(hub.Snapshot, "of", lambda repository: pytest.fail("a download was started"))
    for name in ("smolvlm-500m", "smolvlm2-500m"):
        store(name)
        assert json.loads(cli("caption", CAT, "--json").stdout)["model"] == name
        with Captioner() as captioner:
            assert captioner._session.files.name == name


def test_a_model_that_cannot_answer_steps_down_to_flb(tiny):
    caption = tiny.caption(CAT)
    assert (caption.method, caption.text) == ("flb", tiny.caption(CAT, method="flb").text)


def test_captioning_never_loads_the_scorer(smolvlm_files):
    code = (
        "import sys, flb_edge; flb_edge.Captioner('smolvlm-256m').caption(sys.argv[1], length='short')\n"
        "assert not [m for m in sys.modules if m.startswith(('flb_edge.evaluation', 'torch', 'nltk'))]"
    )
    assert subprocess.run([sys.executable, "-c", code, CAT]).returncode == 0


def test_explain_shows_both_captions_in_the_terminal_and_on_a_page(smolvlm, tmp_path):
    photo = shutil.copy(COFFEE, tmp_path / "a&b.png")
    result = cli(
        "explain", photo, "--model", "smolvlm-256m", "--length", "short", "--html", tmp_path / "why.html"
    )
    assert re.match(r"WITH CHECKING +THE MODEL BY ITSELF\n", result.stdout)
    assert re.search(r"\d\d%  \w", result.stdout)
    page = (tmp_path / "why.html").read_text(encoding="utf-8")
    assert "a&amp;b.png" in page and 'src="data:image/jpeg' in page and 'class="bar"' in page
    assert smolvlm.caption(COFFEE, length="short").text.split(".")[0] in page and "://" not in page


def test_explain_never_writes_its_page_over_a_photo(tiny_model, tmp_path):
    photo = shutil.copy(CAT, tmp_path / "cat.png")
    assert_one_line(cli("explain", photo, "--model", tiny_model, "--html", photo), 2, "left alone")
    assert photo.read_bytes() == CAT.read_bytes()


def test_the_search_finds_the_best_settings_that_keep_recall():
    def measure(arms):
        scores = {}
        for arm in arms:
            profile = arm.profile(Profile())
            false = (
                20
                if arm.rule == "plain"
                else 20 - 10 * profile.confidence - 4 * (profile.gamma == 0.5) - profile.beta
            )
            recall = 40 if profile.confidence > 0.9 else 50
            scores[arm.name] = {"chair_s": false, "chair_i": false / 3, "recall": recall, "words": 100}
        return scores

    grid = {"confidence": [0.5, 0.9, 0.99], "gamma": [0.1, 0.3, 0.5], "lam": [0.05], "beta": [0.1, 0.2]}
    assert tuning.search(Profile(), grid, measure) == Profile(
        confidence=0.9, gamma=0.5
    )  # beta's gain is too small


def test_tune_saves_a_profile_that_later_runs_use(smolvlm_files, empty_store, tmp_path, monkeypatch):
    (tmp_path / "labels.jsonl").write_text(lines([{"file_name": str(CAT), "objects": ["cat"]}]))
    grid = ("--confidences", 0.7, "--gammas", 0.3, "--lambdas", 0.05, "--betas", 0.1, "--length", "short")
    command = (
        "tune",
        tmp_path / "labels.jsonl",
        "--out",
        tmp_path / "search",
        "--model",
        smolvlm_files.model,
        *grid,
    )
    monkeypatch.setattr(tuning, "cost", lambda scores, baseline, calls=iter(range(0, -99, -1)): next(calls))  # noqa: B008
    assert cli(*command, "--dry-run").exit_code == 0 and not empty_store.exists()
    result = cli(*command)
    assert "grounded-greedy:confidence=0.7" in result.stdout and "saved" in result.stderr
    with Captioner(smolvlm_files.model) as captioner:
        assert captioner._session.profile == Profile(confidence=0.7)
        profiles.path_for(captioner._session.files).write_text("{")
    assert_one_line(cli("caption", CAT, "--model", smolvlm_files.model), 1, "mend or delete it")


@pytest.mark.parametrize("option", [("--gammas", "a"), ("--betas", "2"), ("--confidences", "")])
def test_a_bad_grid_is_refused_at_once(tmp_path, option):
    assert cli("tune", tmp_path / "none", "--out", tmp_path, *option).exit_code == 2
