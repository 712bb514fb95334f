"""Choose the columns of a source, from all of its rows."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Any

from trl_search.errors import BadProblem, InputError
from trl_search.problems.choices import Choices
from trl_search.problems.config import ProblemConfig
from trl_search.problems.conversation import as_conversation, is_conversation, read_messages
from trl_search.problems.layout.choice_columns import ChoiceColumns, find_choice_columns
from trl_search.problems.layout.choice_references import ChoiceReading, decide_reading
from trl_search.problems.layout.columns import Columns, template_fields
from trl_search.problems.layout.context import Context, find_context, find_rival, refuse_rival
from trl_search.problems.layout.image_columns import find_image_columns
from trl_search.problems.layout.survey import Survey
from trl_search.problems.layout.table_numbers import has_decimal_commas, require_plain_signs
from trl_search.problems.names import (
    ANSWER,
    OTHER_ANSWER,
    PROBLEM,
    RIGHT_CHOICE,
    STEM,
    SYSTEM,
    cell,
    fold,
    is_filled,
)
from trl_search.problems.sources.rows import Rows
from trl_search.problems.sources.tables import ADD_A_HEADER, looks_like_a_row

VERL_ANSWER = "reward_model.ground_truth"


def survey_rows(items: Iterable[Any], source: str, config: ProblemConfig) -> Survey:
    given = config.problem_column, config.answer_column, config.image_column, *template_fields(config.prompt_template)
    survey = Survey(items, source, [*PROBLEM, *OTHER_ANSWER, VERL_ANSWER, *filter(None, given)])
    if not survey.names:
        reason = next((f" that can be read: {row}" for row in items if isinstance(row, BadProblem)), "")
        raise InputError(f"{source} has no rows{reason}.")
    return survey


def choose_columns(
    survey: Survey, rows: Rows, config: ProblemConfig, needs_reference: bool, answer_names: Sequence[str] = ANSWER
) -> Columns:
    """Raises `InputError` if a column is missing, or the source can be read in two ways."""
    columns = question_columns(survey, rows, config, needs_reference, answer_names)
    if rival := rival_column(survey, columns, config):
        raise refuse_rival(survey.source, columns.problems[0], rival)
    if needs_reference and not columns.answers and not any(_ends_in_reply(columns, row) for row in survey.rows()):
        raise InputError(
            f"{survey.source} has none of the columns {', '.join(ANSWER)}. {survey.listed()} Set `answer_column`."
        )
    if columns.choices.names:
        return replace(columns, choice_reading=_choice_reading(survey, columns, config))
    commas = config.decimal_mark == ","
    if rows.separators and columns.answers:
        require_plain_signs(survey.values(columns.answers[0]), survey.source)
        if not config.decimal_mark:
            references = chain.from_iterable(map(survey.values, columns.answers))
            commas = has_decimal_commas(references, rows.separators, survey.source)
    return replace(columns, decimal_commas=commas)


def question_columns(
    survey: Survey, rows: Rows, config: ProblemConfig, needs_reference: bool, answer_names: Sequence[str] = ANSWER
) -> Columns:
    """The part of the choice that does not depend on what the references mean."""
    fields = template_fields(config.prompt_template)
    placed = [survey.require("prompt_template", name) for name in fields]
    if config.prompt_template and not placed:
        raise InputError(f"`prompt_template` names no column in braces. {survey.listed()}")
    problems = () if placed else _problem_columns(survey, rows, config)
    problem = next(iter(problems), None)
    nested = problem or next((name for name in placed if "." in name), None)
    answers, choices = _answers_and_choices(survey, config, needs_reference, answer_names, nested, placed)
    if given_away := [name for name in answers if name in (*problems, *placed)]:
        raise InputError(f"The prompt would give away the reference, {given_away[0]!r}.")

    # A run's prompt is whole: what that run left out of it stays out.
    is_whole = problem == "prompt" and _is_from_a_run(survey)
    if is_whole:
        problems, choices = ("prompt",), choices if _prompts_list(choices, survey) else ChoiceColumns()
    image_column = config.image_column or ("images" if is_whole and survey.has("images") else None)
    images, more_images = find_image_columns(survey, rows.features, image_column, nested)
    taken = [*problems, *placed, *answers, *choices.names, *images, *more_images]
    context = find_context(survey, problem, taken, bool(choices.names)) if problem and not is_whole else Context()
    is_chat = problem and (
        fold(problem) == "instruction" or is_conversation(as_conversation(survey.examples.get(problem)))
    )
    system = [name for name in survey.filled([*SYSTEM, "system"] if is_chat else SYSTEM) if name not in taken]
    tools = [name for name in survey.filled(["tools"]) if name not in taken]
    taken += [*context.before, *context.after, *system, *tools]
    features = {name: cell(rows.features or {}, name) for name in (*answers, *fields)}
    classes = {name: getattr(getattr(kind, "feature", kind), "names", None) for name, kind in features.items()}
    return Columns(
        problems=problems,
        template=config.prompt_template,
        context=context,
        system=next(iter(system), None),
        tools=next(iter(tools), None),
        answers=answers,
        choices=choices,
        class_names={name: names for name, names in classes.items() if names},
        images=images,
        more_images=more_images,
        unused=tuple(
            name
            for name, value in survey.examples.items()
            if isinstance(value, str | list | dict) and not any(f"{used}.".startswith(f"{name}.") for used in taken)
        ),
    )


def rival_column(survey: Survey, columns: Columns, config: ProblemConfig) -> str | None:
    """A user who names the problem's column has settled it, and so has the run that wrote a `prompt`."""
    if config.problem_column or config.prompt_template or _is_from_a_run(survey):
        return None
    taken = [name for name in survey.examples if name not in columns.unused]
    return find_rival(survey, columns.problems[0], taken)


def _is_from_a_run(survey: Survey) -> bool:
    return survey.has("prompt") and bool(re.fullmatch("[0-9a-f]{16}", str(survey.examples.get("problem_id"))))


def _prompts_list(choices: ChoiceColumns, survey: Survey) -> bool:
    """Whether the first row that has options shows them in its `prompt`."""
    for row in survey.rows() if choices.names else ():
        with suppress(BadProblem):
            if (options := choices.read(row)).texts:
                messages = read_messages(row["prompt"])
                return options.listed_after(messages) is messages
    return False


def _problem_columns(survey: Survey, rows: Rows, config: ProblemConfig) -> tuple[str, ...]:
    names: tuple[str, ...]
    if config.problem_column:
        names = (survey.require("problem_column", config.problem_column),)
    else:
        usual = [name for name in PROBLEM if fold(name) != fold(config.answer_column)]
        names = survey.preferred(usual, "problem_column") or tuple(filter(survey.has, PROBLEM))[:1]
    if not names:
        if rows.separators and looks_like_a_row(list(survey.names)):
            first = ", ".join(survey.names)[:80]
            raise InputError(
                f"{survey.source} seems to have no header: its first line is {first!r}. {ADD_A_HEADER} If that line "
                "is the header, set `problem_column`."
            )
        raise InputError(
            f"{survey.source} has no usual problem column, such as `question`. {survey.listed()} Set `problem_column`."
            + (f" If those are a problem's cells, the file has no header. {ADD_A_HEADER}" if rows.separators else "")
        )
    if fold(names[0]) == "input" and not config.problem_column and (instruction := survey.filled(["instruction"])):
        # Alpaca's layout: the instruction is the question, and the input, which a row may lack, follows it.
        names = (instruction[0], *(name for name in names[1:] if name != instruction[0]))
    stems = (survey.filled([f"{name}.{stem}" for stem in STEM])[:1] for name in names)
    return tuple(column for name, stem in zip(names, stems, strict=True) for column in (*stem, name))


def _answers_and_choices(
    survey: Survey,
    config: ProblemConfig,
    needs_reference: bool,
    answer_names: Sequence[str],
    problem: str | None,
    placed: list[str],
) -> tuple[tuple[str, ...], ChoiceColumns]:
    def with_choices(answers: tuple[str, ...]) -> tuple[tuple[str, ...], ChoiceColumns]:
        return answers, find_choice_columns(survey, problem, answers, placed)

    if config.answer_column:
        return with_choices((survey.require("answer_column", config.answer_column),))
    if answers := survey.preferred([*answer_names, VERL_ANSWER], "answer_column"):
        return with_choices(answers)
    # A reference brings the instruction into the prompt, so rarer names count only where one is needed.
    others = [*OTHER_ANSWER, "output"] if survey.has("instruction") else OTHER_ANSWER
    for names, only_with_choices in ((others, False), (RIGHT_CHOICE, True)):
        answers, choices = with_choices(survey.preferred(names, "answer_column"))
        if answers and (choices.names or not only_with_choices) and (needs_reference or choices.each or choices.wrong):
            return answers, choices
    blank = (name for name in answer_names if survey.has(name) and any(cell(row, name) == "" for row in survey.rows()))
    return with_choices(tuple(blank)[:1])


def _choice_reading(survey: Survey, columns: Columns, config: ProblemConfig) -> ChoiceReading:
    if config.choice_reference:
        return ChoiceReading(config.choice_reference, text_first=config.choice_reference == "text")

    def references() -> Iterator[tuple[Choices, Any]]:
        for row in survey.rows():
            try:
                answer = columns.reference(row)
                if is_filled(answer) and (choices := columns.choices.read(row)).texts:
                    yield choices, columns.choice_reference(row, choices, answer)
            except BadProblem:
                continue

    has_types = any(not isinstance(survey.examples[name], str) for name in columns.choices.lists)
    return decide_reading(
        references(), survey.source, "from_1" if columns.choices.count_from_one else "from_0", has_types
    )


def _ends_in_reply(columns: Columns, row: dict[str, Any]) -> bool:
    try:
        return any(turn["role"] == "assistant" for turn in read_messages(columns.question(row))[-1:])
    except BadProblem:
        return False
