"""The columns that belong to a question besides its own: a story, a passage, a table, an instruction."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from trl_search.errors import BadProblem, InputError
from trl_search.messages import Messages, append_text
from trl_search.problems.conversation import all_text, read_messages
from trl_search.problems.layout.survey import Survey
from trl_search.problems.names import CONTEXT, PROBLEM, cell, context_rank, fold, is_filled


@dataclass(frozen=True)
class Context:
    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    always: str | None = None
    """An instruction's input, which is added even where the instruction happens to hold the same words."""

    def join(self, messages: Messages, row: dict[str, Any]) -> Messages:
        """With the context around the last turn, except for what the messages already say."""
        if not self.before and not self.after:
            return messages
        said = all_text(messages)

        def missing(names: tuple[str, ...]) -> list[str]:
            texts = {name: _as_text(name, value) for name in names if is_filled(value := cell(row, name))}
            new = (text for name, text in texts.items() if name == self.always or not _holds(said, text))
            return list(dict.fromkeys(new))

        if opening := "".join(f"{text}\n\n" for text in missing(self.before)):
            content = messages[-1]["content"]
            content = opening + content if isinstance(content, str) else [{"type": "text", "text": opening}, *content]
            messages = [*messages[:-1], {**messages[-1], "content": content}]
        for text in missing(self.after) if self.after else ():
            messages = append_text(messages, f"\n\n{text}")
        return messages


def find_context(survey: Survey, problem: str, taken: Collection[str], has_choices: bool) -> Context:
    """Only known names join, since any other column may hold the solution."""
    columns = {name: fold(leaf) for name, leaf in survey.beside(problem).items() if name not in taken}
    ranks = {name: rank for name, leaf in columns.items() if (rank := context_rank(leaf)) is not None}
    is_instruction = fold(problem) == "instruction"
    # LogiQA's passage is its `text`, and ScienceQA's and MMBench's their `hint`. Other hints give help.
    also = {"text"} if has_choices else set()
    also |= {"hint"} if has_choices and (survey.has("lecture") or survey.has("image")) else set()
    also |= {"history"} if is_instruction else set()
    for name, leaf in columns.items():
        if leaf in also and not (leaf == "text" and _mostly_holds(survey, name, problem)):
            ranks[name] = CONTEXT.index("context")
    after = [
        name
        for wanted in ("input", "hypothesis", "startercode")
        for name, leaf in columns.items()
        if leaf == wanted and (is_instruction or isinstance(survey.examples[name], str))
    ]
    before = sorted(ranks, key=lambda name: (ranks[name], len(name), fold(name)))
    # Files that were merged may spell one name in two ways, and `cell` finds either.
    before = list({fold(name): name for name in before}.values())
    return Context(tuple(before), tuple(after), after[0] if is_instruction and after else None)


def find_rival(survey: Survey, problem: str, taken: Collection[str]) -> str | None:
    """Another column that may be the question, or a part of it, and whose text the prompt would lack."""
    usual = PROBLEM if fold(problem) == "input" else ("prompt", "problem", "question")
    for name in survey.filled([*usual, "text"], "problem_column"):
        if name in taken or not isinstance(survey.examples[name], str) or _mostly_holds(survey, problem, name):
            continue
        # A `text` that holds the question is a finished training example, with the solution.
        if fold(name) != "text" or not _mostly_holds(survey, name, problem):
            return name
    return None


def refuse_rival(source: str, problem: str, rival: str) -> InputError:
    return InputError(
        f"{source} has both {problem!r} and {rival!r}, with different text. Name the one that is the whole problem in "
        f"`problem_column`, or join them in `prompt_template`: '{{{problem}}} {{{rival}}}'."
    )


def _mostly_holds(survey: Survey, whole: str, part: str) -> bool:
    """Whether `whole` has the text of `part` in most of the rows that have both."""
    balance = 0
    for row in survey.rows():
        if is_filled(outer := cell(row, whole)) and is_filled(inner := cell(row, part)):
            try:
                balance += 1 if _holds(all_text(read_messages(outer)), all_text(read_messages(inner))) else -1
            except BadProblem:
                continue
    return balance >= 0


def _holds(whole: str, part: str) -> bool:
    """Spacing and letter case do not matter. A short part must stand by itself: 5 is not in 15."""
    if len(part) > 4 * len(whole):
        return False
    letters = "".join(part.casefold().split())
    if letters not in "".join(whole.casefold().split()):
        return False
    words = r"\s*".join(map(re.escape, part.casefold().split())) if len(letters) <= 20 else None
    return words is None or bool(re.search(rf"(?<!\w){words}(?!\w)", whole.casefold()))


def _as_text(name: str, value: Any, separators: tuple[str, ...] = ("\n", " | ")) -> str:
    """A list is a line an item, and a table a line a row."""
    if isinstance(value, dict) and {"header", "rows"} <= value.keys():
        value = [value["header"], *value["rows"]]
    if isinstance(value, list | tuple):
        return (separators or (" ",))[0].join(_as_text(name, item, separators[1:]) for item in value)
    if isinstance(value, dict):  # Such fields often mark the evidence, or hold the answer.
        example = f"{{{name}.{next(iter(value), '')}}}"
        raise BadProblem(
            f"its {name!r} has fields ({', '.join(value)}); place those that belong to the question with "
            f"`prompt_template`, as in {example!r}"
        )
    return "" if value is None else str(value).strip()
