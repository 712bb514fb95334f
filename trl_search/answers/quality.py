"""What makes a solution with the right answer unfit to train on."""

import re
from contextlib import suppress
from enum import StrEnum
from fractions import Fraction
from functools import cached_property
from typing import Any

from trl_search.answers.arithmetic import false_equations, has_false_equation, has_usual_arithmetic
from trl_search.answers.coherence import contradicts_answer, has_dead_end
from trl_search.answers.formats import asked_formats, has_empty_box
from trl_search.answers.loops import has_loop
from trl_search.answers.quantity import read_quantity
from trl_search.answers.reference import read_reference
from trl_search.answers.thinking import reply_start, visible_text
from trl_search.errors import BadProblem


class Flaw(StrEnum):
    EMPTY_BOX = "empty_box"
    LOOP = "loop"
    FALSE_ARITHMETIC = "false_arithmetic"
    CONTRADICTING_ENDING = "contradicting_ending"
    DEAD_END = "dead_end"


class QualityRules:
    """The rules for one problem's solutions. A model may think what it likes, as long as it does not loop.

    Args:
        prompt (`str`):
            All the text of the prompt, with any system message.
        answer (`str` or number, *optional*):
            The reference. Endings are checked only against a plain number.
    """

    def __init__(self, prompt: str, answer: Any = None):
        self.prompt, self.answer = prompt, answer

    def flaw(self, solution: str) -> Flaw | None:
        """The first that a solution has, if any. Whether its answer is right is the reward's business."""
        reply = visible_text(solution) or ""
        if has_empty_box(reply):
            return Flaw.EMPTY_BOX
        if self.loops(solution):
            return Flaw.LOOP
        if self.false_arithmetic(solution):
            return Flaw.FALSE_ARITHMETIC
        if self._number is not None and contradicts_answer(reply, self._number, self.prompt):
            return Flaw.CONTRADICTING_ENDING
        if self._number is not None and has_dead_end(reply, self._number, self.prompt):
            return Flaw.DEAD_END
        return None

    def loops(self, solution: str) -> bool:
        start = reply_start(solution)
        found = has_loop(solution[:start]) or has_loop(solution[start:], is_reply=True)
        return found and not has_loop(self.prompt, is_reply=True)

    def false_arithmetic(self, solution: str) -> list[int]:
        """A place in each sentence that states some."""
        start = reply_start(solution)
        places = [start + place for place in false_equations(solution[start:])]
        return places if places and self._has_usual_arithmetic and has_usual_arithmetic(solution[start:]) else []

    def follows_format(self, solution: str) -> bool:
        """Whether it gives its answer in the form that the prompt asks for. True if the prompt asks for none."""
        reply = visible_text(solution) or ""
        return not self._formats or any(pattern.search(reply) for pattern in self._formats)

    def look(self, solution: str) -> tuple[bool, bool]:
        """What could tell two solutions apart without a look at their reasoning."""
        return self.follows_format(solution), has_empty_box(visible_text(solution) or "")

    @cached_property
    def _formats(self) -> list[re.Pattern[str]]:
        return asked_formats(self.prompt)

    @cached_property
    def _has_usual_arithmetic(self) -> bool:
        """A puzzle may have its own, and a problem may quote a mistake that is to be found."""
        return has_usual_arithmetic(self.prompt) and not has_false_equation(self.prompt)

    @cached_property
    def _number(self) -> Fraction | None:
        with suppress(BadProblem):
            reference = read_reference(self.answer)
            if reference.kind == "math" and (quantity := read_quantity(reference.normal)) and not quantity.scale:
                return quantity.value if "/" not in reference.normal and "frac" not in reference.normal else None
        return None
