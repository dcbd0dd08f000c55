from flb_edge.store.catalogue import catalogue
from tests.families.references import FAMILIES


def test_every_entry_whose_weights_have_not_run_is_compared_with_transformers():
    assert {name for name, entry in catalogue().items() if not entry.tested} <= set(FAMILIES)
