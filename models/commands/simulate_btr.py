"""`btrkernels simulate btr`."""

from pathlib import Path
from typing import Annotated

import typer


def btr(
    out: Annotated[Path, typer.Option(help="A new or empty folder. It gets images/ and masks/.")],
    dataset: Annotated[
        str,
        typer.Option(
            help="The paper's pd100-snr15, pd50-snr5 or composite; or pd50-snr0, pd20-snr5 or gaps."
        ),
    ] = "composite",
    split: Annotated[str, typer.Option(help="train, validation or test. No two share a record.")] = "train",
    count: Annotated[int, typer.Option(min=0, help="Records to write, or 0 for the whole split.")] = 90,
    seed: Annotated[int, typer.Option(min=0)] = 0,
) -> None:
    """Bearing-time records as in the BTR paper, with one label pixel for each row and target."""
    from ..simulate.export import write_records
    from ..simulate.paper import PaperRecords

    records = PaperRecords(dataset, split, seed)
    write_records(out, records, count or len(records))
    print(f"Wrote {count or len(records)} {split} records of {dataset} to {out}")
