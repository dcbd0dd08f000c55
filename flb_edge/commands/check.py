"""flb-edge check"""

import sys
from dataclasses import asdict

import click

from flb_edge.commands import shared
from flb_edge.commands.console import print_json, print_table
from flb_edge.errors import InputError


@click.command()
@click.argument("path")
@click.argument("caption")
@shared.evaluator_option
@shared.json_option
def check(path: str, caption: str, evaluator: str | None, as_json: bool) -> None:
    """Score any caption against its photo. Needs the adapt extra.

    SAS is the cosine of the photo's and the text's embeddings. NHP is the chance that nothing is made up.
    """
    from flb_edge.adapt.captions import check_caption
    from flb_edge.media.images import WORKING_SIDE, load_image

    check_caption(caption)
    try:
        image = load_image(sys.stdin.buffer if path == "-" else path, max_side=WORKING_SIDE)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error

    from flb_edge.adapt.evaluator import Evaluator  # only now, so that bad input is refused quickly

    verdict = Evaluator(evaluator).check(image, caption)
    if as_json:
        print_json({"file": path, **asdict(verdict)})
        return
    rows = [(f"{score.sas:.3f}", f"{score.nhp:.2f}", score.text) for score in verdict.sentences]
    whole = [(f"{verdict.sas:.3f}", f"{verdict.nhp:.2f}", "(the whole caption)")] * (len(rows) > 1)
    print_table([("SAS", "NHP", ""), *rows, *whole])
