"""Which columns hold the problem, the reference, the choices and the images."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trl_search.errors import BadProblem, InputError
from trl_search.problems.config import ProblemConfig

# In order of precedence.
PROBLEM = ("prompt", "problem", "question", "input", "messages")
ANSWER = ("answer", "final_answer", "solution", "target", "ground_truth", "answerKey", "golden", "completion")
CHOICES = ("choices", "options")
IMAGE = ("images", "image", "file_name")

# Not the braces of a LaTeX command, such as \boxed{answer}.
_FIELD = re.compile(r"(\\[a-zA-Z]+\{)?(?(1)(?!\{)[^{}]*\}|\{([^\W\d][\w. -]*)\})")


@dataclass(frozen=True)
class Columns:
    problem: str | None
    answer: str | None
    choices: str | None
    image: str | None
    template: str | None

    def __str__(self) -> str:
        problem = self.problem or "prompt_template"
        answer = self.answer or ("the last assistant turn" if problem.lower() == "messages" else None)
        roles = {"problems": problem, "references": answer, "choices": self.choices, "images": self.image}
        return ", ".join(f"{role} from `{name}`" for role, name in roles.items() if name)

    def fill_template(self, row: dict[str, Any]) -> str:
        def value(field: re.Match[str]) -> str:
            if field[1]:
                return field[0]
            if (found := cell(row, field[2])) is None:
                raise BadProblem(f"it has no {field[2]!r}")
            return str(found)

        return _FIELD.sub(value, self.template or "")


def cell(row: dict[str, Any], name: str | None) -> Any:
    """A column's value. Dots lead into nested fields, and letter case and spaces do not matter."""
    if name is None or name in row:
        return row.get(name or "")
    if matches := [key for key in row if _fold(key) == _fold(name)]:
        return row[matches[0]]
    head, dot, rest = name.partition(".")
    return cell(inner, rest) if dot and isinstance(inner := cell(row, head), dict) else None


def choose_columns(
    sample: Sequence[dict[str, Any]],
    config: ProblemConfig,
    source: str,
    needs_reference: bool,
    answer_names: Sequence[str] = ANSWER,
) -> Columns:
    """From the first rows of `source`. Raises `InputError` if a column is missing or two fit equally well."""
    names = list(dict.fromkeys(name for row in sample for name in row))
    listed = f"Its columns are: {', '.join(map(repr, names))}."

    def find(option: str, given: str | None, usual: Sequence[str]) -> str | None:
        for wanted in [given] if given else usual:
            matches = [name for name in names if _fold(name) == _fold(wanted)]
            if given in matches:
                return given
            if len(matches) > 1:
                raise InputError(f"{source} has both {matches[0]!r} and {matches[1]!r}. Name one in `{option}`.")
            if any(cell(row, wanted) is not None for row in sample) or (given and matches):
                return matches[0] if matches else wanted
        if given:
            raise InputError(f"`{option}` names {given!r}, which {source} does not have. {listed}")
        return None

    template = config.prompt_template
    problem = None if template else find("problem_column", config.problem_column, PROBLEM)
    answer = find("answer_column", config.answer_column, (*answer_names, "reward_model.ground_truth"))
    used = [find("prompt_template", field[2], ()) for field in _FIELD.finditer(template or "") if field[2]]
    if template and not used:
        raise InputError(f"`prompt_template` names no column in braces. {listed}")
    if not template and not problem:
        raise InputError(f"{source} has none of the columns {', '.join(PROBLEM)}. {listed} Set `problem_column`.")
    if answer and answer in (problem, *used):
        raise InputError(f"The prompt would give away the reference, {answer!r}.")
    if needs_reference and not answer and not any(_ends_in_reply(cell(row, problem)) for row in sample):
        raise InputError(f"{source} has none of the columns {', '.join(ANSWER)}. {listed} Set `answer_column`.")

    choices = find("prompt_template", None, CHOICES)
    if choices and all(isinstance(cell(row, choices), str | None) for row in sample):
        if choices not in used and any(cell(row, choices) for row in sample):
            raise InputError(f"{choices!r} in {source} is text, not a list. Place it with `prompt_template`.")
        choices = None
    # Only in an image folder does `file_name` name an image.
    image = find("image_column", config.image_column, IMAGE[:2])
    if not image and any(
        re.search(r"(?i)\.(png|jpe?g|webp|gif|bmp|tiff?)$", str(row.get(IMAGE[2]))) for row in sample
    ):
        image = IMAGE[2]
    return Columns(problem, answer, choices, image, template)


def _ends_in_reply(value: Any) -> bool:
    return isinstance(value, list) and any(
        isinstance(turn, dict) and turn.get("role") == "assistant" for turn in value[-1:]
    )


def _fold(name: Any) -> str:
    return re.sub(r"[\s_-]", "", str(name)).casefold()
