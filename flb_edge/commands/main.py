"""The flb-edge command, and how failures become one line and an exit status."""

import atexit
import gc
import io
import logging
import sys
from typing import Any

import click

from flb_edge.commands.bench import bench
from flb_edge.commands.caption import caption
from flb_edge.commands.chat import chat
from flb_edge.commands.check import check
from flb_edge.commands.console import LogToStderr, tell
from flb_edge.commands.doctor import doctor
from flb_edge.commands.evaluate import evaluate
from flb_edge.commands.explain import explain
from flb_edge.commands.models import models
from flb_edge.commands.rate import rate
from flb_edge.commands.score import score
from flb_edge.commands.serve import serve
from flb_edge.commands.train import train
from flb_edge.commands.tune import tune
from flb_edge.errors import FLBError, UsageError


class Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        log, handler = logging.getLogger("flb_edge"), LogToStderr()
        log.addHandler(handler)
        try:
            return super().invoke(context)
        except click.UsageError as error:
            tell(" ".join(error.format_message().split()))
            context.exit(2)
        except FLBError as error:
            tell(str(error))
            context.exit(2 if isinstance(error, UsageError) else 1)
        except BrokenPipeError:
            raise  # click ends quietly
        except OSError as error:
            tell(f"{error.filename}: {error.strerror}" if error.filename else str(error))
            context.exit(1)
        except KeyboardInterrupt:
            tell("interrupted")
            context.exit(130)
        finally:
            log.removeHandler(handler)


_ALL = [bench, caption, chat, check, doctor, evaluate, explain, models, rate, score, serve, train, tune]


@click.group(cls=Commands, commands=_ALL, context_settings={"max_content_width": 110})
@click.version_option(package_name="flb-edge", prog_name="flb-edge")
def main() -> None:
    """Offline image captions, checked against the picture."""
    atexit.register(gc.freeze)  # or Python would search every object for cycles on its way out
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # a Windows pipe would otherwise fail on most scripts
