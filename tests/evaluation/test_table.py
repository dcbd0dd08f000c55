import numpy as np
import pytest

from flb_edge.evaluation import analysis
from flb_edge.evaluation.arms import boosted_tokens, entropy
from flb_edge.evaluation.benchmark import Sources
from flb_edge.evaluation.runs import Result
from flb_edge.evaluation.scorers.chair import Chair
from flb_edge.evaluation.table import build_table
from tests.evaluation.test_chair import lines

IDS = [str(number) for number in range(100)]


@pytest.fixture
def chair(tmp_path):
    (tmp_path / "labels.jsonl").write_text(lines({"id": id, "truth": ["dog", "car"]} for id in IDS))
    return Chair(Sources([tmp_path / "labels.jsonl"]))


def lying_on(count, ids=IDS):
    return {id: [["A dog and a cat." if int(id) < count else "A dog."]] for id in ids}


def test_an_interval_matches_the_binomial(chair):
    (row,) = build_table(chair, {"a": lying_on(50)}, "a")
    score = row.scores["chair_s"]
    assert (score.value, score.low, score.high) == pytest.approx((50, 40, 60), abs=1)


def test_pairing_sees_a_difference_that_separate_intervals_would_hide(chair):
    _, row = build_table(chair, {"a": lying_on(50), "b": lying_on(44)}, "a")
    difference = row.differences["chair_s"]
    assert difference.value == -6 and difference.is_clear_of_zero and row.scores["chair_s"].high > 50


def test_an_arm_with_fewer_photos_is_compared_on_those(chair):
    _, row = build_table(chair, {"a": lying_on(50), "b": lying_on(50, IDS[:50])}, "a")
    assert (row.n, row.paired, row.differences["chair_s"].value) == (50, 50, 0)


def test_seeds_are_averaged_and_do_not_count_as_photos(chair):
    (row,) = build_table(chair, {"a": {id: [["A cat."], ["A dog."]] for id in IDS}}, "a")
    assert (row.n, row.scores["chair_s"].low, row.scores["chair_s"].high) == (100, 50, 50)


def test_the_baseline_is_cut_to_each_arms_recall(chair):
    arms = {"a": "A dog, then a cat.", "b": "Look at this dog.", "c": "A dog in a car."}
    _, same, more = build_table(chair, {arm: {id: [[text]] for id in IDS} for arm, text in arms.items()}, "a")
    assert [same.cut_baseline[name] for name in ("chair_s", "recall", "words")] == [0, 50, 2]
    assert more.cut_baseline is None


def test_positions_sentence_starts_and_entropy(chair):
    text = "The dog. " + "So " * 18 + "on.\n- The cat " + "is " * 16
    result = Result("1", "a", 0, "", [text], 0, [float(n) for n in range(40)])
    profile = analysis.profile(chair, [result])
    assert profile.per_100_words == {True: [(10, 5), (30, 0)], False: [(10, 0), (30, 5)]}
    assert profile.entropies == {True: [1], False: [23]}
    assert profile.starts_with_the == pytest.approx(200 / 3)
    assert entropy(np.zeros(8, np.float32)) == pytest.approx(np.log(8))


def test_the_ablations_keep_only_their_tokens(smolvlm):
    vocabulary = smolvlm._session.model.prompts.vocabulary
    the, nouns = (
        {vocabulary.decode([int(t)]) for t in np.flatnonzero(boosted_tokens(vocabulary, a))}
        for a in ("flb-the", "flb-nouns")
    )
    assert the == {"The", " The"}
    assert {" dog", " bicycles"} <= nouns and not {" The", " red", " is", "dog"} & nouns
