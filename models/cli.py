"""The `btrkernels` command."""

import io
import sys

import typer

from .commands import (
    demo,
    evaluate,
    score,
    segment,
    selfcheck,
    simulate_btr,
    simulate_sidescan,
    study,
    tables,
    track,
    train,
)
from .extras import install_advice

app = typer.Typer(
    help="Fused sweeps and Tversky losses, and the sonar models built on them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
simulate = typer.Typer(help="Write a labelled, simulated data set.", no_args_is_help=True)


app.command()(demo.demo)
app.command()(selfcheck.selfcheck)
app.command()(train.train)
app.command()(evaluate.evaluate)
app.command()(track.track)
app.command()(score.score)
app.command()(segment.segment)
app.command()(study.study)
app.command()(tables.tables)
simulate.command("btr")(simulate_btr.btr)
simulate.command("sidescan")(simulate_sidescan.sidescan)
app.add_typer(simulate, name="simulate")


def main() -> None:
    """Run a command. What the user can put right is reported in one line, with exit status 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name may be in no encoding
    try:
        app(prog_name="btrkernels")
    except ModuleNotFoundError as error:
        if (advice := install_advice(error)) is None:
            raise
        sys.exit(f"error: {advice}")
    except (ValueError, OSError, FloatingPointError) as error:
        sys.exit(f"error: {' '.join(str(error).splitlines())}")


if __name__ == "__main__":
    main()
