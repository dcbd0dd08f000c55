"""Downloads from the Hugging Face Hub. No other part of the caption path uses the network."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx2
import huggingface_hub
from huggingface_hub import errors
from tqdm import tqdm

from flb_edge.errors import FLBError
from flb_edge.store.progress import Progress


@dataclass(frozen=True)
class Snapshot:
    """A repository's main branch at one moment, so that all of its files belong together."""

    repository: str
    revision: str
    files: list[str]

    @classmethod
    def of(cls, repository: str) -> "Snapshot":
        with _explained(repository):
            info = huggingface_hub.model_info(repository, timeout=30)
        return cls(repository, info.sha or "main", [file.rfilename for file in info.siblings or []])

    def download(self, file: str, folder: Path, progress: Progress) -> Path:
        class Reporter(tqdm):  # type: ignore[type-arg]
            def __init__(self, *args: Any, **kwargs: Any) -> None:
                super().__init__(total=kwargs.get("total"), initial=kwargs.get("initial", 0), disable=True)

            def update(self, n: float | None = 1) -> None:
                self.n += n or 0
                progress(f"downloading {file}", int(self.n), int(self.total or self.n))

        with _explained(self.repository):
            path = huggingface_hub.hf_hub_download(
                self.repository, file, revision=self.revision, local_dir=folder, tqdm_class=Reporter
            )
        return Path(path)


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
    except (httpx2.HTTPError, OSError) as error:
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise FLBError(f"cannot download {repository}: {cause}") from error
    finally:
        log.setLevel(level)
