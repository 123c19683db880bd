"""The `qgpu` and `kubectl-qgpu` command. Each subcommand imports what it needs when it runs."""

import io
import sys
from typing import Annotated

import typer

from qgpu.model.errors import QGPUError
from qgpu_cli import sandbox, selftest, simulate, status
from qgpu_cli.options import CLUSTER_FLAGS

app = typer.Typer(
    name="qgpu",
    help="GPU sharing for Kubernetes. To try it with no cluster and no GPU: qgpu sandbox up",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(status.status)
app.command()(simulate.simulate)
app.command()(selftest.selftest)
app.add_typer(sandbox.app)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"qgpu {version('qgpu')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def _flags_last(arguments: list[str]) -> list[str]:
    """kubectl's users also put --context and the like before the command."""
    count = 0
    while count < len(arguments) and arguments[count].partition("=")[0] in CLUSTER_FLAGS:
        count += 1 if "=" in arguments[count] else 2
    return arguments[count:] + arguments[:count]


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the locale lacks is no reason to fail
    try:
        app(_flags_last(sys.argv[1:]))
    except QGPUError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
