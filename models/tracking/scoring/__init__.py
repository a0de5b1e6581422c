"""Found tracks against true ones: precision, recall, F1, identity switches and GOSPA."""

from ...io.tracks.points import Points
from .comparison import Comparison, compare, score
from .totals import Score

__all__ = ["Comparison", "Points", "Score", "compare", "score"]
