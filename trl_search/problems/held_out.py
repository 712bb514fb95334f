"""The problems of an excluded set. They need no references, and none may be missed."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from trl_search.errors import BadProblem, InputError
from trl_search.problems.config import ProblemConfig
from trl_search.problems.layout.choice_columns import ChoiceColumns
from trl_search.problems.layout.choose import question_columns, rival_column, survey_rows
from trl_search.problems.layout.columns import Columns, template_fields
from trl_search.problems.layout.survey import Survey
from trl_search.problems.names import PROBLEM, cell, is_filled
from trl_search.problems.problem import Problem, make_problem
from trl_search.problems.sources.rows import Rows, open_test_set

COLUMN_OPTIONS = ("problem_column", "answer_column", "image_column", "prompt_template")
_BARE = ProblemConfig(instruction="")


def read_held_out(source: Any, run: ProblemConfig) -> Iterator[Problem]:
    """With the run's column options where the set has those columns, and otherwise by the usual names."""
    rows = open_test_set(source)
    items = rows.repeatable()
    survey = survey_rows(items, rows.name, run)
    config = ProblemConfig(**options_that_fit(survey, run))
    if not config.problem_column and not config.prompt_template and not any(map(survey.has, PROBLEM)):
        raise InputError(
            f"Cannot exclude {rows.name}: it has neither the run's problem columns nor a usual one. {survey.listed()} "
            "Rename the column with its problems to `question`."
        )
    columns = question_columns(survey, rows, config, needs_reference=True)
    rival = rival_column(survey, columns, config)

    for number, row in enumerate(items, 1):
        try:
            if isinstance(row, BadProblem):
                raise row
            yield _problem(number, row, columns, rows)
            if rival and is_filled(cell(row, rival)):  # Either column may be the question, so both are held out.
                yield _problem(number, row, replace(columns, problems=(rival,)), rows)
        except BadProblem as reason:
            raise InputError(
                f"Row {number} of the excluded set {rows.name} cannot be read, so it could not be kept out of the "
                f"run: {reason}. Correct or delete that row."
            ) from reason


def options_that_fit(survey: Survey, run: ProblemConfig) -> dict[str, Any]:
    """The run's column options, with `None` for those whose columns the surveyed set lacks."""
    options = {name: getattr(run, name) for name in ("problem_column", "answer_column", "image_column")}
    fitting = {name: column if column and survey.has(column) else None for name, column in options.items()}
    has_fields = all(map(survey.has, template_fields(run.prompt_template)))
    return fitting | {"prompt_template": run.prompt_template if has_fields else None}


def column_options(source: str, options: Mapping[str, Any]) -> dict[str, str]:
    """Those of a run's options with which it reads this set."""
    run = ProblemConfig(**{name: options[name] for name in COLUMN_OPTIONS})
    rows = open_test_set(source)
    fitting = options_that_fit(survey_rows(rows.repeatable(), rows.name, run), run)
    return {name: value for name, value in fitting.items() if value}


def _problem(number: int, row: dict[str, Any], columns: Columns, rows: Rows) -> Problem:
    """The question with its options, as the run would ask it. Where the options cannot be read, without them."""
    bare = replace(columns, answers=(), choices=ChoiceColumns(), tools=None)
    problem = replace(make_problem(number, row, bare, _BARE, rows.folder), answer=None)
    try:
        choices = columns.choices.read(row)
    except BadProblem:
        return problem
    return replace(problem, messages=choices.listed_after(problem.messages), choices=choices.texts)
