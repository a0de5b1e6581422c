"""`btrkernels selfcheck`."""

import typer


def selfcheck() -> None:
    """Compare each back end on this machine with the oracle, or say why it is unavailable."""
    from ...backends.selfcheck import report

    if not report():
        raise typer.Exit(1)
