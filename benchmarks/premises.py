"""How often answers to clients' prompts speak of a person: `python -m benchmarks.premises FRAMES PROMPTS`.

FRAMES is JSON Lines with each picture's `kind`, its `people`, and its `file` in the folder of that name.
PROMPTS is a JSON list with each `client`'s `system`, `prompt` and `schema`, taken from its own source.
"""

import json
import re
from pathlib import Path

import click

from benchmarks.common import RESULTS
from flb_edge import Captioner
from flb_edge.decoding.messages import Message
from flb_edge.decoding.text.output_format import OutputFormat
from flb_edge.options import CaptionOptions, Method
from flb_edge.results import Reply

# Wider than the product's own list, so that a synonym which slips through counts against it.
_PERSON = re.compile(
    r"(?i)(?<!no )\b(?:person|people|m[ae]n|wom[ae]n|child|children|boy|girl|individual|human|someone|somebody"
    r"|figure|pedestrian|customer|shopper|worker|driver|cyclist|rider|hiker|hunter|couple|suspect|he|she)s?\b"
)


@click.command()
@click.argument("frames", type=click.Path(path_type=Path))
@click.argument("prompts", type=click.Path(path_type=Path))
@click.option("--method", type=click.Choice(["grounded", "flb"]), default="grounded")
def main(frames: Path, prompts: Path, method: Method) -> None:
    labels = [row for row in map(json.loads, frames.read_bytes().splitlines()) if row["kind"] == "camera"]
    rows = []
    with Captioner() as captioner, (RESULTS / f"premises-{method}.jsonl").open("w", encoding="utf-8") as file:
        for label in labels:
            for client in json.loads(prompts.read_bytes()):
                asked = Message(
                    "user", [(frames.with_suffix("") / label["file"]).read_bytes(), client["prompt"]]
                )
                messages = [Message("system", [client["system"]]), asked][not client["system"] :]
                form = OutputFormat(client["schema"] and json.dumps(client["schema"]))
                *_, reply = captioner._session.reply(messages, CaptionOptions(method=method), False, form)
                assert isinstance(reply, Reply)
                row = {"file": label["file"], "people": label["people"], "client": client["client"]}
                rows.append(row | {"answer": reply.text, "checked": reply.checked})
                print(json.dumps(rows[-1]), file=file, flush=True)
    for has_people in (False, True):
        said = [bool(_PERSON.search(row["answer"])) for row in rows if bool(row["people"]) == has_people]
        click.echo(
            f"frames {'with' if has_people else 'without'} a person: {sum(said)} of {len(said)} speak of one"
        )


if __name__ == "__main__":
    main()
