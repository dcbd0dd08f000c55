"""Options that several commands take."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import fields
from typing import TYPE_CHECKING, Any, TypeVar, get_args

import click

from flb_edge.collection.write_options import WriteOptions
from flb_edge.commands.console import download_progress
from flb_edge.options import CaptionOptions, Detail, Schedule
from flb_edge.runtime.device_options import Device, DeviceOptions
from flb_edge.store.catalogue import DEFAULT_MODEL

if TYPE_CHECKING:
    from flb_edge.runtime.supervisor import Supervisor

Command = TypeVar("Command", bound=Callable[..., Any])
Settings = TypeVar("Settings", CaptionOptions, DeviceOptions, WriteOptions)


def all_of(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def choice(literal: object) -> click.Choice[str]:
    return click.Choice(get_args(literal))


def _default_model() -> str:
    from flb_edge.store.resolve import default_model

    return default_model()


model_options = all_of(
    click.option(
        "--model",
        metavar="NAME|REPO|FILE",
        default=_default_model,
        help=f"See `flb-edge models`.  [default: {DEFAULT_MODEL}]",
    ),
    click.option("--mmproj", metavar="FILE", help="The projector, if it is not the one beside a GGUF model."),
    click.option(
        "--device", type=choice(Device), help="auto (default) falls back to the CPU; gpu never does."
    ),
    click.option("--gpu-layers", type=int, help="How many layers go on the GPU.  [default: all]"),
    click.option("--projector-device", type=choice(Device), help="Where the vision encoder runs."),
    click.option("--threads", type=int, help="CPU threads.  [default: the usable physical cores]"),
)

decoding_options = all_of(
    click.option("--gamma", type=float, help="The first logit's largest weight.  [paper: 0.3]"),
    click.option("--lambda", "lam", type=float, help="How fast that weight changes.  [paper: 0.05]"),
    click.option("--beta", type=float, help="The plausibility cut-off.  [paper: 0.1]"),
    click.option("--schedule", type=choice(Schedule), help="How the weight changes.  [paper: increasing]"),
    click.option("--confidence", type=float, help="How sure grounded must be of a claim, 0 to 1."),
    click.option("--detail", type=choice(Detail), help="One tile (default), up to 5, or up to 17."),
    click.option("--alpha", type=float, help="The strength of vcd and icd.  [default: 1]"),
    click.option("--noise-step", type=int, help="vcd's noise, 0 to 999.  [default: 500]"),
    click.option("--disturbance", help="icd's misleading instruction."),
    click.option("--m3id-gate", type=float, help="m3id acts while no token is this likely.  [default: 0.3]"),
    click.option("--m3id-cap", type=float, help="m3id's largest weight.  [default: 25]"),
)

evaluator_option = click.option(
    "--evaluator", metavar="FILE", help="One from `flb-edge train`.  [default: ours]"
)

adapt_options = all_of(
    click.option("--steps", type=int, help="adapt's updates for each photo.  [default: 5]"),
    click.option("--beams", type=int, help="adapt's captions in each step.  [default: 5]"),
    click.option("--learning-rate", type=float, help=f"adapt's.  [default: {CaptionOptions.learning_rate}]"),
    click.option("--nhp-weight", type=float, help="In adapt's reward, beside SAS.  [default: 1]"),
    click.option("--rerank", is_flag=True, help="adapt: end with the best-rewarded beam, not the likeliest."),
    click.option("--with-flb", is_flag=True, help="adapt: write the final caption with FLB."),
    evaluator_option,
)

sampling_options = all_of(
    click.option("--temperature", type=float, help="0 (default) is greedy; 1 is the plain softmax."),
    click.option("--seed", type=int, help="For temperatures above 0.  [default: 0]"),
)

conversation_options = all_of(
    click.option(
        "--method", type=click.Choice(["grounded", "flb", "cutoff", "plain"]), help="[default: grounded]"
    ),
    sampling_options,
)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def settings_from(kind: type[Settings], given: dict[str, Any]) -> Settings:
    return kind(**{f.name: given[f.name] for f in fields(kind) if given.get(f.name) is not None})


@contextmanager
def open_model(given: dict[str, Any]) -> Iterator["Supervisor"]:
    from flb_edge.runtime.supervisor import Supervisor
    from flb_edge.store.resolve import resolve_model

    devices = settings_from(DeviceOptions, given)
    with download_progress() as progress:
        files = resolve_model(given["model"], given["mmproj"], progress=progress)
    with closing(Supervisor(files, devices)) as supervisor:
        yield supervisor
