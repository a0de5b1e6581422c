"""A score in words, and as a line of CSV."""

from collections.abc import Iterator

import numpy as np

from ...io.tracks.points import Points
from .totals import Score


def rule(degrees: float, seconds: float) -> str:
    return f"within {degrees:g}° and {seconds:g} s" if seconds else f"one to one within {degrees:g}°"


def table(score: Score, degrees: float, seconds: float) -> str:
    lines = (
        ("F1", f"{score.f1:.3f}", rule(degrees, seconds)),
        (
            "precision",
            f"{score.precision:.3f}",
            f"{score.found - score.right:,} of {score.found:,} found points are false",
        ),
        (
            "recall",
            f"{score.recall:.3f}",
            f"{score.true - score.recalled:,} of {score.true:,} true points are missed",
        ),
        ("identity switches", f"{score.switches:,}", ""),
        ("GOSPA", f"{score.gospa:.3f}", f"degrees, root mean square of {score.rows:,} rows"),
    )
    return "\n".join(f"{name:18}{figure:>7}  {remark}".rstrip() for name, figure, remark in lines)


def csv(score: Score, degrees: float, seconds: float) -> str:
    figures = {
        "f1": score.f1,
        "precision": score.precision,
        "recall": score.recall,
        "switches": score.switches,
        "gospa_deg": score.gospa,
        "found": score.found,
        "false": score.found - score.right,
        "true": score.true,
        "missed": score.true - score.recalled,
        "unscored": score.unscored,
        "rows": score.rows,
        "tolerance_deg": degrees,
        "tolerance_s": seconds,
    }
    return f"{','.join(figures)}\n{','.join(str(round(figure, 6)) for figure in figures.values())}\n"


def doubts(found: Points, true: Points, score: Score, seconds: float) -> Iterator[str]:
    """What suggests that the score does not mean what its reader takes it to."""
    if len(found) and len(true):
        spans = np.array([[each.time_s.min(), each.time_s.max()] for each in (found, true)])
        if spans[:, 0].max() > spans[:, 1].min() + seconds + max(found.row_seconds(), true.row_seconds()):
            tracks, truth = (f"{first:.10g} to {last:.10g} s" for first, last in spans)
            yield f"the tracks run from {tracks} and the truth from {truth}: check their units and time zones"
            return
    if score.unscored:
        yield (
            f"{score.unscored:,} found points lie at times without truth, and are not scored: "
            "--complete counts them as false"
        )
