"""The columns that make up a problem, and how one row's cells are read from them."""

import re
from dataclasses import dataclass, field
from typing import Any

from trl_search.errors import BadProblem
from trl_search.problems.choices import Choices, whole_number
from trl_search.problems.conversation import as_conversation
from trl_search.problems.layout.choice_columns import ChoiceColumns
from trl_search.problems.layout.choice_references import ChoiceReading
from trl_search.problems.layout.context import Context
from trl_search.problems.layout.table_numbers import with_decimal_point
from trl_search.problems.names import SPANS, cell, first_filled

# Not the braces of a LaTeX command, such as \boxed{answer}.
_FIELD = re.compile(r"(\\[a-zA-Z]+\{)?(?(1)(?!\{)[^{}]*\}|\{([^\W\d][\w. -]*)\})")


def template_fields(template: str | None) -> list[str]:
    return [field[2] for field in _FIELD.finditer(template or "") if field[2]]


@dataclass(frozen=True)
class Columns:
    """Where a role has several columns, a row uses the first that it has a value in."""

    problems: tuple[str, ...] = ()
    template: str | None = None
    context: Context = Context()
    system: str | None = None
    tools: str | None = None
    answers: tuple[str, ...] = ()
    choices: ChoiceColumns = ChoiceColumns()
    choice_reading: ChoiceReading = ChoiceReading()
    decimal_commas: bool = False
    class_names: dict[str, list[str]] = field(default_factory=dict)
    """Of the `ClassLabel` columns that are used."""
    images: tuple[str, ...] = ()
    more_images: tuple[str, ...] = ()
    """Such as `image_1` to `image_7`. A row uses them all."""
    unused: tuple[str, ...] = ()
    """The other columns with text."""

    @property
    def image(self) -> str | None:
        return next(iter((*self.images, *self.more_images)), None)

    def __str__(self) -> str:
        roles = {
            "problems": self.problems or ("prompt_template",),
            "context": (*self.context.before, *self.context.after),
            "system prompts": (self.system,),
            "tools": (self.tools,),
            "choices": self.choices.names,
            "images": (*self.images, *self.more_images),
            "references with decimal commas" if self.decimal_commas else "references": self.answers,
        }
        return ", ".join(
            f"{role} from `{'`, `'.join(map(str, names))}`" for role, names in roles.items() if any(names)
        )

    def as_template(self) -> str:
        """For a message that suggests a `prompt_template`."""
        names = *self.context.before, *self.problems[:1], *self.context.after
        return self.template or " ".join(f"{{{name}}}" for name in names)

    def question(self, row: dict[str, Any]) -> Any:
        if not self.template:
            return cell(row, first_filled(row, self.problems))

        def value(field: re.Match[str]) -> str:
            if field[1]:
                return field[0]
            if (found := self._value(row, field[2])) is None:
                raise BadProblem(f"it has no {field[2]!r}")
            return str(found)

        return _FIELD.sub(value, self.template)

    def reference(self, row: dict[str, Any]) -> Any:
        name = first_filled(row, self.answers)
        answer = as_conversation(self._value(row, name))
        if name in SPANS and isinstance(answer, list):
            if len(set(answer)) > 1:
                raise BadProblem(f"its references {answer[:3]} may be alternatives, or parts of one answer")
            return answer[0] if answer else None
        return with_decimal_point(answer) if self.decimal_commas else answer

    def choice_reference(self, row: dict[str, Any], choices: Choices, answer: Any) -> Any:
        """The reference of a row that has choices, before it is read as a letter."""
        if isinstance(answer, list) and len(answer) == 1 and not isinstance(answer[0], dict):
            answer = answer[0]
        if (name := first_filled(row, self.answers)) == self.choices.right and name:
            return choices.by_text(answer)
        # A class that is called "choice1" or "2" stands for its place, unless the classes are the options themselves.
        if name in self.class_names and not all(map(choices.by_text, self.class_names[name])):
            is_named = whole_number(answer) is None and (choices.by_label(answer) or choices.by_text(answer))
            if not is_named and answer in self.class_names[name]:
                return choices.by_index(self.class_names[name].index(answer)) or answer
        return answer

    def _value(self, row: dict[str, Any], name: str | None) -> Any:
        value = cell(row, name)
        if name not in self.class_names or value is None:
            return value
        names = dict(enumerate(self.class_names[name]))  # A hidden label is -1.
        return [names.get(index) for index in value] if isinstance(value, list) else names.get(value)
