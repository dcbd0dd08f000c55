import re

from tests.support.helpers import cli


def test_caption_opens_with_examples_and_ends_with_research_settings():
    opening, *sections = re.split(r"(?m)^([A-Z].*):\n", cli("caption", "--help").stdout)
    assert opening.count("  flb-edge caption ") == 3
    assert [title.split()[0] for title in sections[::2]] == ["Options", "Folders", "Model", "Research"]
    assert "--length" in sections[1] and "--gamma" in sections[-1] and "--alpha" in sections[-1]


def test_serve_lists_no_setting_of_a_method_that_it_does_not_offer():
    text = cli("serve", "--help").stdout
    assert "--gamma" in text and not re.search("vcd|icd|m3id|adapt", text)
