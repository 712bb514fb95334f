"""What a solution must be to become a training row. `answers/quality.py` reads the text; the search only asks."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Protocol

from trl_search.options import option

UNFORMATTED = "not_in_format"


class Quality(Protocol):
    """Judges the solutions of one problem."""

    def flaw(self, solution: str) -> str | None: ...

    def loops(self, solution: str) -> bool: ...

    def false_arithmetic(self, solution: str) -> list[int]: ...

    def follows_format(self, solution: str) -> bool: ...

    def look(self, solution: str) -> Hashable: ...


@dataclass(kw_only=True)
class SolutionRules:
    keep_flawed: bool = option(
        False, "Keep right solutions with a flaw, such as false arithmetic, and pairs whose format gives them away."
    )
    require_format: bool = option(
        False, "Leave out solutions that do not give their answer as the prompt asks, such as in a box."
    )

    def flaw(self, quality: Quality, solution: str) -> str | None:
        """Why a right solution is left out, if it is."""
        if not self.keep_flawed and (flaw := quality.flaw(solution)):
            return flaw
        return UNFORMATTED if self.require_format and not quality.follows_format(solution) else None


@dataclass(kw_only=True)
class RowRules(SolutionRules):
    reject_loops: bool = option(False, "Let a rollout that loops until it is cut off be a pair's rejected side.")
