"""Write solutions into rows so that TRL's own trainers train on what was sampled."""

from typing import Any

from datasets import List

from trl_search.answers.thinking import opening_of
from trl_search.engines.templates import ChatTemplate
from trl_search.errors import BadProblem, InputError
from trl_search.exports.shape import TEXT, Row, RowShape
from trl_search.problems.problem import Problem
from trl_search.search.tree import Node, Tree

VERBATIM = (
    "{% if eos_token not in eos_tokens %}{{ raise_exception('These rows were rendered for another model. Write them "
    "for this one with `trl-search export RUN --student MODEL`.') }}{% endif %}"
    "{{ before }}{% set last = messages[-1] %}{% if last.role != 'assistant' %}{{ opening }}{% else %}{% generation %}"
    "{{ last.content if last.content is string else last.content | map(attribute='text') | join }}{{ last.ending }}"
    "{% endgeneration %}{% endif %}"
)
"""A row's own chat template, which TRL takes from its `chat_template_kwargs`. It leaves the solution as it is.

Rows of plain text would not do: TRL ends those with EOS, which need not be the token that ended the solution.
"""


class NotKept(Exception):
    """The model's own template would not keep a solution, so all rows have to be `rendered`."""


class Replies:
    """For the model with `template`, whose `own` solutions they may be. Without a template, nothing is checked."""

    def __init__(self, shape: RowShape, template: ChatTemplate | None, own: bool, rendered: bool):
        self._shape, self._template, self._own, self._rendered = shape, template, own, rendered
        self._problem: Problem | None = None
        self._own_before = ""
        self._kept: set[tuple[str, Node]] = set()

    def features(self, *columns: str) -> dict[str, Any]:
        """The types of a row with a prompt and these replies."""
        if not self._rendered:
            return {"prompt": self._shape.prompt, **dict.fromkeys(columns, self._shape.turns), **self._shape.common}
        reply = List({"role": TEXT, "content": self._shape.content, "ending": TEXT})
        kwargs = {"chat_template": TEXT, "before": TEXT, "opening": TEXT, "eos_tokens": List(TEXT)}
        common = {**self._shape.common, "chat_template_kwargs": kwargs}
        return {"prompt": self._shape.prompt, **dict.fromkeys(columns, reply), **common}

    def row(self, problem: Problem, tree: Tree, **leaves: Node) -> Row:
        """The solutions that end in `leaves`, each in the column of its name. Raises `NotKept`."""
        texts = {column: leaf.text() for column, leaf in leaves.items()}
        row = {column: self._shape.reply(text) for column, text in texts.items()}
        if (template := self._template) is None:
            return row
        endings = {
            column: template.ending(texts[column], tree.ending_of(leaf) if self._own else None)
            for column, leaf in leaves.items()
        }
        eos_token = template.special_tokens.get("eos_token", "")
        if template.source is None:  # TRL adds EOS.
            return {column: text + endings[column].removesuffix(eos_token) for column, text in texts.items()}

        before = self._before(template, problem, next(iter(texts.values())))
        if not self._rendered:
            for name, leaf in leaves.items():
                if (before, leaf) not in self._kept:
                    if not template.keeps(problem.messages, texts[name], before, endings[name], problem.tools):
                        raise NotKept
                    self._kept.add((before, leaf))
            return row
        opening = opening_of(template.prompt(problem.messages, problem.tools)) if self._own else ""
        kwargs = {"before": before, "opening": opening, "eos_tokens": [eos_token, template.end_token]}
        replies = {column: [turn | {"ending": endings[column]}] for column, (turn,) in row.items()}
        return replies | {"chat_template_kwargs": {"chat_template": VERBATIM, **kwargs}}

    def _before(self, template: ChatTemplate, problem: Problem, text: str) -> str:
        """Rendering is slow, so what one problem's rows have in common is worked out once."""
        if problem is not self._problem:
            self._problem, self._own_before, self._kept = problem, "", set()
        try:
            before = self._own_before or template.before(problem.messages, text, problem.tools, self._own)
        except BadProblem as reason:
            raise InputError(f"Row {problem.row} cannot be written for this model: {reason}.") from reason
        self._own_before = before if self._own else ""
        return before
