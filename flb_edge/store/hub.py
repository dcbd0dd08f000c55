"""Downloads from the Hugging Face Hub. No other part of the caption path uses the network."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx2
import huggingface_hub
from huggingface_hub import errors
from tqdm import tqdm

from flb_edge.errors import FLBError
from flb_edge.store import storage
from flb_edge.store.progress import Progress


@dataclass(frozen=True)
class Snapshot:
    """A repository's main branch at one moment, so that all of its files belong together."""

    repository: str
    revision: str
    files: list[str]
    sha256: dict[str, str] = field(default_factory=dict)  # the Hub gives it for large files

    @classmethod
    def of(cls, repository: str) -> "Snapshot":
        with _explained(repository):
            info = huggingface_hub.model_info(repository, files_metadata=True, timeout=30)
        files = info.siblings or []
        digests = {file.rfilename: file.lfs.sha256 for file in files if file.lfs}
        return cls(repository, info.sha or "main", [file.rfilename for file in files], digests)

    def download(self, file: str, folder: Path, progress: Progress) -> Path:
        for afresh in (False, True):  # the first try may reuse what an earlier run left
            with _explained(self.repository):
                path = huggingface_hub.hf_hub_download(
                    self.repository,
                    file,
                    revision=self.revision,
                    local_dir=folder,
                    force_download=afresh,
                    tqdm_class=_bar_for(f"downloading {file}", progress),
                )
            if file not in self.sha256 or storage.sha256(Path(path)) == self.sha256[file]:
                return Path(path)
        raise FLBError(f"cannot download {self.repository}: {file} arrives damaged")


def _bar_for(stage: str, progress: Progress) -> Any:
    class Bar(tqdm):  # type: ignore[type-arg]
        """hf-xet counts bytes received and bytes written. With `update_transfer`, both come to one bar."""

        received = reported = 0

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(total=kwargs.get("total"), initial=kwargs.get("initial", 0), disable=True)

        def update(self, n: float | None = 1) -> None:
            self.n += n or 0
            self.report()

        def update_transfer(self, n: int) -> None:
            self.received += n
            self.report()

        def set_transfer_postfix_str(self, *args: Any, **kwargs: Any) -> None:
            pass

        def report(self) -> None:
            self.reported = max(self.reported, int(self.n), self.received)  # a retry may count from 0 again
            total = int(self.total or self.reported)
            progress(stage, min(self.reported, total), total)

    return Bar


def is_offline() -> bool:
    return bool(huggingface_hub.is_offline_mode())


@contextmanager
def _explained(repository: str) -> Iterator[None]:
    """Failures as one line, without the client's own log of retries."""
    log = logging.getLogger("huggingface_hub")
    level = log.level
    log.setLevel(logging.CRITICAL)
    try:
        yield
    except errors.GatedRepoError as error:
        raise FLBError(f"{repository} is gated: accept its terms on the Hub and set HF_TOKEN") from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise FLBError(f"{repository} is neither a file nor a repository on the Hugging Face Hub") from error
    except (httpx2.HTTPError, OSError, RuntimeError) as error:  # hf-xet raises the last
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise FLBError(f"cannot download {repository}: {cause}") from error
    finally:
        log.setLevel(level)
