from flb_edge.commands.console import print_events
from flb_edge.results import Caption


def test_an_answer_that_was_cut_off_as_a_loop_says_so(capsys):
    for reason, warns in (("stop", False), ("repetition", True)):
        print_events(iter([Caption("Milk 2.00", reason, "m", "flb", "cpu", 9, 0.1)]), "a.jpg", False, False)
        printed = capsys.readouterr()
        assert (printed.out, "a.jpg: the answer was cut off" in printed.err) == ("Milk 2.00\n", warns)
