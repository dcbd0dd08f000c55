from flb_edge import pages
from flb_edge.decoding.writing import Written
from flb_edge.results import CheckedObject, Dropped, Piece
from flb_edge.runtime.explanation import Explanation


def explanation(text="A cat.", **details):
    written = Written(text, "stop", 1, **details)
    return Explanation(written, written, "model", opening_confidence=0.5, confidence=0.8)


def test_each_object_is_held_to_the_mark_of_its_own_sentence_on_both_sides():
    objects = (CheckedObject("tabby cat", 0.6), CheckedObject("cup", 0.799))
    found = explanation("Two tabby cats sit. A cup is near the cats.", objects=objects)
    assert [mark for _, mark in found.with_pass_marks(found.plain)] == [0.5, 0.8]
    page = pages.render("comparison.html", explanation=found)
    assert page.count("thing passes") == page.count("thing fails") == page.count("79%, doubtful") == 2


def test_a_reason_agrees_with_the_pass_marks():
    def reason(confidence):
        return explanation().reason(Dropped("near a cup", "unsure", CheckedObject("cup", confidence)))

    assert reason(0.499).endswith("49% likely to be true. That is below the pass mark.")
    assert "below the pass mark for later sentences" in reason(0.5)
    assert "passes, but the risk outweighs" in reason(0.8)
    assert explanation().reason(Dropped("It is nice.", "adds little")) == "It adds little to the caption."


def test_the_boost_marks_whole_words():
    pieces = (Piece("A"), Piece(" sa", instead_of="pl"), Piece("ucer and a cup."))
    found = explanation(pieces=pieces)
    assert found.stretches == [("A ", False), ("saucer", True), (" and a cup.", False)]
    assert '<mark class="changed">saucer</mark>' in pages.render("comparison.html", explanation=found)
    assert "First Logit Boosting" in found.notes[-1] and not explanation().notes
