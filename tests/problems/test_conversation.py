import json

import pytest

from tests.problems.reading import asked, read

TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]


def test_tools_are_read_from_a_list_or_its_json_and_make_another_problem():
    listed, as_text, *without = (
        read([{"question": "P", "answer": 1, "tools": tools}])[0]
        for tools in (TOOLS, json.dumps(TOOLS), [], "[]", "", None)
    )
    (plain,) = read([{"question": "P", "answer": 1}])
    assert listed.tools == as_text.tools == TOOLS and listed.id == as_text.id != plain.id
    assert [(problem.tools, problem.id) for problem in without] == [(None, plain.id)] * 4


def test_tools_that_are_no_schemas_are_named():
    rows = [{"question": "P", "answer": 1, "tools": tools} for tools in ("a ruler", TOOLS)]
    assert "`tools` are not a list of JSON schemas" in asked(rows)[0]


def test_the_other_fields_of_turns_are_kept_and_other_calls_make_another_problem():
    def turns(name):
        return [
            {"role": "user", "content": "Add.", "tool_calls": None},
            {"role": "assistant", "content": None, "tool_calls": [{"type": "function", "function": {"name": name}}]},
            {"role": "tool", "name": "add", "content": "3"},
            {"role": "user", "content": "And twice that?"},
        ]

    first, second = read([{"prompt": turns(name), "answer": 6} for name in ("add", "sum")], instruction="")
    assert first.messages == [
        {"role": "user", "content": "Add."},
        turns("add")[1] | {"content": ""},
        *turns("add")[2:],
    ]
    assert first.id != second.id


@pytest.mark.parametrize(
    ("row", "system"),
    [
        ({"conversations": [{"from": "system", "value": "Own."}, {"from": "human", "value": "P"}]}, "Own."),
        ({"conversations": [{"from": "human", "value": "P"}], "system": "Own."}, "Own."),
        ({"question": "P", "system_prompt": "Own."}, "Own."),
        ({"question": "P", "system": "pendulum"}, "Default."),
    ],
)
def test_a_rows_own_system_prompt_comes_first(row, system):
    (problem,) = read([row | {"answer": 1}], instruction="", system_prompt="Default.")
    assert problem.messages == [{"role": "system", "content": system}, {"role": "user", "content": "P"}]
