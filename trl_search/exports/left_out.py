"""Why right solutions and pairs did not become rows, in words."""

from typing import Any

from trl_search.answers.quality import Flaw
from trl_search.search.pairs import FORMAT_DIFFERS, NO_SOUND_RIVAL
from trl_search.search.rows import UNFORMATTED
from trl_search.search.solutions import NEAR_COPY, OVER_THE_CAP

REASONS = {
    Flaw.EMPTY_BOX: "with an empty box",
    Flaw.LOOP: "with a loop",
    Flaw.FALSE_ARITHMETIC: "with false arithmetic",
    Flaw.CONTRADICTING_ENDING: "whose ending contradicts the answer",
    Flaw.DEAD_END: "with a calculation that leads nowhere",
    UNFORMATTED: "not in the prompt's format",
    NEAR_COPY: "nearly the same as another",
    OVER_THE_CAP: "beyond `max_solutions`",
    NO_SOUND_RIVAL: "whose chosen side has a flaw",
    FORMAT_DIFFERS: "whose format gives the chosen side away",
}
_THINGS = {"sft": "right solutions", "dpo": "pairs"}


def left_out(stats: dict[str, Any]) -> dict[str, dict[str, int]]:
    """Of "right solutions" and of "pairs", how many for each reason that occurred, the commonest first."""
    return {
        _THINGS[config]: {REASONS[reason]: counts[reason] for reason in sorted(counts, key=counts.get, reverse=True)}
        for config, counts in stats.get("left_out", {}).items()
        if counts
    }
