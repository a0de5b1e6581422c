"""A score, as counts that add up over records."""

import math
import operator
from dataclasses import astuple, dataclass


@dataclass(frozen=True)
class Score:
    """`sum(scores, Score())` pools records. A share of no points is 0.

    Attributes:
        found, true: the points that were scored.
        right, recalled: those of them with a match on the other side.
        unscored: found points that were left out, since the truth has nothing at their time.
        gospa_squares, rows: the sum of GOSPA² over rows, in degrees², and the number of those rows.
    """

    found: int = 0
    right: int = 0
    true: int = 0
    recalled: int = 0
    switches: int = 0
    unscored: int = 0
    gospa_squares: float = 0.0
    rows: int = 0

    def __add__(self, other: "Score") -> "Score":
        return Score(*map(operator.add, astuple(self), astuple(other)))

    @property
    def precision(self) -> float:
        return self.right / max(self.found, 1)

    @property
    def recall(self) -> float:
        return self.recalled / max(self.true, 1)

    @property
    def f1(self) -> float:
        return self.f_score(1)

    def f_score(self, beta: float) -> float:
        return (1 + beta**2) * self.precision * self.recall / (beta**2 * self.precision + self.recall or 1)

    @property
    def gospa(self) -> float:
        """The root mean square over rows, in degrees."""
        return math.sqrt(self.gospa_squares / max(self.rows, 1))

    def __str__(self) -> str:
        return (
            f"F1 {self.f1:.3f} (recall {self.recall:.3f}, precision {self.precision:.3f}), "
            f"switches {self.switches}, GOSPA {self.gospa:.2f}°"
        )
