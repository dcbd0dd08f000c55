"""Options that several commands take."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import fields
from functools import partial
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


def option_in(section: str) -> Callable[..., Any]:
    return partial(click.option, cls=type("Option", (click.Option,), {"section": section}))


class Sectioned(click.Command):
    """Its help lists the plain options first, and then each section by name, which puts research last."""

    def format_options(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for option in self.get_params(context):
            if isinstance(option, click.Option) and (row := option.get_help_record(context)):
                sections[getattr(option, "section", "")].append(row)
        for title, rows in sorted(sections.items()):
            with formatter.section(title or "Options"):
                formatter.write_dl(rows)


def choice(literal: object) -> click.Choice[str]:
    return click.Choice(get_args(literal))


def _default_model() -> str:
    from flb_edge.store.resolve import default_model

    return default_model()


_model, _research = option_in("Model and device"), option_in("Research settings (docs/methods.md)")

model_options = all_of(
    _model(
        "--model",
        metavar="NAME|REPO|FILE",
        default=_default_model,
        help=f"One of `flb-edge models`, a Hugging Face repository or a path.  [default: {DEFAULT_MODEL}]",
    ),
    _model("--mmproj", metavar="FILE", help="The projector, if it is not the one beside a GGUF model."),
    _model("--device", type=choice(Device), help="auto (default) falls back to the CPU; gpu never does."),
    _model("--gpu-layers", type=int, help="How many layers go on the GPU.  [default: all]"),
    _model(
        "--projector-device",
        type=choice(Device),
        help="Where the vision encoder runs. auto (default) follows --device.",
    ),
    _model("--threads", type=int, help="CPU threads.  [default: the usable physical cores]"),
)


def _decoding_options(has_rivals: bool) -> Callable[[Command], Command]:
    rival = partial(_research, hidden=not has_rivals)
    return all_of(
        click.option("--detail", type=choice(Detail), help="How closely the model looks.  [default: low]"),
        click.option(
            "--confidence",
            type=float,
            help="How sure the check must be of a claim, 0 to 1. The first sentence needs at most 0.5.",
        ),
        _research(
            "--gamma", type=float, help="The largest weight of First Logit Boosting (FLB).  [default: 0.3]"
        ),
        _research(
            "--lambda",
            "lam",
            type=float,
            help="How fast that weight changes.  [default: 0.05; for grounded, the model's profile]",
        ),
        _research(
            "--beta",
            type=float,
            help="Rule out tokens below this share of the likeliest's probability.  [default: 0.1]",
        ),
        _research(
            "--schedule", type=choice(Schedule), help="How FLB's weight changes.  [default: increasing]"
        ),
        rival("--alpha", type=float, help="The strength of vcd and icd.  [default: 1]"),
        rival("--noise-step", type=int, help="How much noise vcd adds, 0 to 999.  [default: 500]"),
        rival("--disturbance", help="The misleading instruction that icd gives."),
        rival("--m3id-gate", type=float, help="m3id acts while no token is this likely.  [default: 0.3]"),
        rival("--m3id-cap", type=float, help="The largest weight of m3id.  [default: 25]"),
    )


decoding_options = _decoding_options(has_rivals=False)  # for commands whose --method has no vcd, icd or m3id
evaluator_option = all_of(
    _research(
        "--evaluator", metavar="FILE", help="An evaluator from `flb-edge train`, in place of the shipped one."
    )
)

every_methods_options = all_of(
    _decoding_options(has_rivals=True),
    _research("--steps", type=int, help="How many updates adapt makes for each photo.  [default: 5]"),
    _research("--beams", type=int, help="How many captions adapt writes in each step.  [default: 5]"),
    _research("--learning-rate", type=float, help="The size of adapt's updates.  [default: 0.0005]"),
    _research("--nhp-weight", type=float, help="How much truth counts in adapt's reward.  [default: 1]"),
    _research("--rerank", is_flag=True, help="Let adapt end with the best-rewarded beam, not the likeliest."),
    _research("--with-flb", is_flag=True, help="Let adapt write its final caption with FLB."),
    evaluator_option,
)

sampling_options = all_of(
    click.option("--temperature", type=float, help="0 (default) is greedy; 1 is the plain softmax."),
    click.option("--seed", type=int, help="The random seed for sampling.  [default: 0]"),
)

conversation_options = all_of(
    click.option(
        "--method",
        type=click.Choice(["grounded", "flb", "cutoff", "plain"]),
        help="How to decode. Only grounded is checked.  [default: grounded]",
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
