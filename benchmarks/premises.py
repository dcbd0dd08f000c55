"""How often answers to clients' prompts speak of a person: `python -m benchmarks premises FRAMES PROMPTS`.

FRAMES is JSON Lines with each picture's `kind`, its `people`, and its `file` in the folder of that name.
PROMPTS is a JSON list with each `client`'s `system`, `prompt` and `schema`, taken from its own source.
"""

import json
import re
from itertools import product
from pathlib import Path

import click

from benchmarks.common import RESULTS
from flb_edge import Captioner
from flb_edge.decoding.messages import Message
from flb_edge.decoding.text.output_format import OutputFormat
from flb_edge.evaluation.runs import Journal
from flb_edge.options import CaptionOptions, Method
from flb_edge.results import Reply

# Wider than the product's own list, so that a synonym which slips through counts against it.
_PERSON = re.compile(
    r"(?i)(?<!no )\b(?:person|people|m[ae]n|wom[ae]n|child|children|boy|girl|individual|human|someone"
    r"|somebody|figure|pedestrian|customer|shopper|worker|driver|cyclist|rider|hiker|hunter|couple|suspect"
    r"|he|she)s?\d*\b"
)


@click.command()
@click.argument("frames", type=click.Path(path_type=Path))
@click.argument("prompts", type=click.Path(path_type=Path))
@click.option("--method", type=click.Choice(["grounded", "flb"]), default="grounded")
def main(frames: Path, prompts: Path, method: Method) -> None:
    labels = [row for row in map(json.loads, frames.read_bytes().splitlines()) if row["kind"] == "camera"]
    journal = Journal(RESULTS / f"premises-{method}.jsonl")
    done = {(row["file"], row["client"]) for row in journal.read()}
    with Captioner() as captioner:
        for label, client in product(labels, json.loads(prompts.read_bytes())):
            if (label["file"], client["client"]) not in done:
                frame = (frames.with_suffix("") / label["file"]).read_bytes()
                messages = [Message("system", [client["system"]]), Message("user", [frame, client["prompt"]])]
                form = OutputFormat(client["schema"] and json.dumps(client["schema"]))
                options = CaptionOptions(method=method)
                *_, reply = captioner._session.reply(messages[not client["system"] :], options, False, form)
                assert isinstance(reply, Reply)
                row = {"file": label["file"], "people": label["people"], "client": client["client"]}
                journal.append(row | {"answer": reply.text, "checked": reply.checked})
    for has_people in (False, True):
        said = [bool(_PERSON.search(r["answer"])) for r in journal.read() if bool(r["people"]) == has_people]
        click.echo(f"{'somebody' if has_people else 'nobody'}: {sum(said)} of {len(said)} speak of a person")


if __name__ == "__main__":
    main()
