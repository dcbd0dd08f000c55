import shutil

import pytest

from flb_edge import Captioner
from flb_edge.store import convert, hub, storage
from tests.engine.test_reference import download


def test_an_interrupted_conversion_leaves_no_model_and_reports_progress(empty_store, monkeypatch):
    source, stages = download("smolvlm-256m"), []

    def copy(self, file, folder, progress):
        folder.mkdir(exist_ok=True)
        return shutil.copy(source / file, folder)

    def interrupt(stage, done, total):
        stages.append((stage, 0 < done <= total))
        if len(stages) == 5:
            raise KeyboardInterrupt

    monkeypatch.setattr(
        hub.Snapshot, "of", lambda name: hub.Snapshot(name, "main", list(convert.SOURCE_FILES))
    )
    monkeypatch.setattr(hub.Snapshot, "download", copy)
    with pytest.raises(KeyboardInterrupt):
        Captioner("smolvlm-256m", progress=interrupt)
    assert stages == [("quantizing the model", True)] * 5
    assert storage.stored_folders() == []
