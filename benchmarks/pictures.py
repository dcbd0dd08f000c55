"""Downloads the test pictures of pictures.jsonl from GitHub: python -m benchmarks pictures FOLDER"""

import hashlib
import io
import sys
from pathlib import Path
from urllib.parse import quote

import click
import httpx2
from PIL import Image

from flb_edge.commands.console import progress_bar, tell
from flb_edge.errors import InputError
from flb_edge.evaluation.records import Record, read_records
from flb_edge.media.images import load_image
from flb_edge.store.atomic import write_atomically

MANIFEST = Path(__file__).with_suffix(".jsonl")
MAX_SIDE = 1600


def download(client: httpx2.Client, entry: Record) -> bytes:
    response = client.get(quote("/".join(entry.text(part) for part in ("repo", "commit", "path"))))
    if not response.is_success:
        raise InputError(f"HTTP {response.status_code} from {response.url}")
    if hashlib.sha256(response.content).hexdigest() != entry.text("sha256"):
        raise InputError(f"{response.url} does not have the manifest's SHA-256")
    return response.content


def prepare(source: bytes, frame: int | None) -> bytes:
    """An upright sRGB JPEG with no metadata. Frames count from 0."""
    image = Image.open(io.BytesIO(source))
    if frame is not None:
        image.seek(frame)
    prepared = io.BytesIO()
    load_image(image, max_side=MAX_SIDE).save(prepared, "JPEG", quality=92, subsampling=0)
    return prepared.getvalue()


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--mirror", metavar="URL", default="https://raw.githubusercontent.com", show_default=True)
def main(folder: Path, mirror: str) -> None:
    """Download the test pictures that FOLDER lacks."""
    wanted = [entry for entry in read_records(MANIFEST) if not (folder / entry.text("file")).exists()]
    all_well = True
    with (
        httpx2.Client(base_url=mirror, follow_redirects=True, timeout=60) as client,
        progress_bar("downloading", len(wanted)) as tick,
    ):
        for entry in wanted:
            try:
                picture = prepare(download(client, entry), entry.fields.get("frame"))
                write_atomically(folder / entry.text("file"), picture)
            except InputError as error:  # the others may still be there
                all_well = False
                tell(f"{entry.text('file')}: {error}")
            except (httpx2.HTTPError, OSError) as error:
                tell(f"cannot download {entry.text('file')} from {mirror}: {error}")
                sys.exit(1)
            tick()
    sys.exit(0 if all_well else 1)


if __name__ == "__main__":
    main()
