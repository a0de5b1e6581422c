"""`btrkernels selfcheck`."""

from typing import Annotated

import typer


def selfcheck(
    backend: Annotated[
        list[str] | None, typer.Option(help="Only this back end. Repeat it for several.")
    ] = None,
    dtype: Annotated[list[str] | None, typer.Option(help="Only this type, such as float16.")] = None,
) -> None:
    """Compare each back end on this machine with the oracle, or say why it is unavailable."""
    from ...backends.selfcheck import report

    if not report(backend or (), dtype or ()):
        raise typer.Exit(1)
