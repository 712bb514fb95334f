import json

import pandas
import pytest
from datasets import Dataset, DatasetDict

from tests import tiny
from trl_search.answers.reference import read_reference, reference_text
from trl_search.errors import InputError
from trl_search.problems.config import INSTRUCTION, ProblemConfig
from trl_search.problems.reader import ProblemReader

ANSWERS = ["025", "1,200", "1/2", "3.10", "None", "NA", "2020-01-01"]
ROWS = [{"question": f'Café {n}; say "how many",\nplease?', "answer": answer} for n, answer in enumerate(ANSWERS)]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def read(source, **config):
    return list(ProblemReader(source, ProblemConfig(**config), read_reference))


def table(separator=",", **changes):
    return pandas.DataFrame(ROWS).rename(columns=changes).to_csv(index=False, sep=separator)


FILES = {
    "plain.jsonl": LINES,
    "windows.jsonl": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "list.json": json.dumps(ROWS, indent=2),
    "lines.json": LINES,
    "plain.csv": table(),
    "plain.tsv": table("\t"),
    "excel.CSV": "\ufeff" + table(";", question=" Question ", answer="ANSWER").replace("\n", "\r\n") + ";\r\n\r\n",
}


@pytest.mark.parametrize("name", FILES)
def test_every_text_file_gives_the_same_problems_with_answers_as_typed(name, tmp_path):
    (tmp_path / name).write_bytes(FILES[name].encode())
    assert [(problem.id, problem.answer) for problem in read(tmp_path / name)] == [
        (each.id, each.answer) for each in read(ROWS)
    ]
    assert [problem.answer for problem in read(tmp_path / name)] == ANSWERS


@pytest.mark.parametrize(
    "header",
    [
        "question;answer;notes (who, when, where)",
        "question\tanswer\tnotes; who, when, where",
        'question,answer,"notes; who; when; where"',
        '"question";"answer";"notes, who, when, where"',
        "question,answer,teacher's notes",
    ],
)
def test_a_separator_in_a_columns_name_is_not_taken_for_the_files(header, tmp_path):
    separator = header.replace('"', "")[len("question")]
    (tmp_path / "rows.csv").write_text(f"{header}\r\nP{separator}025{separator}x\r\n")
    assert [problem.answer for problem in read(tmp_path / "rows.csv")] == ["025"]


def test_every_kind_of_dataset_gives_the_same_problems(tmp_path):
    dataset = Dataset.from_list(ROWS)
    dataset.to_parquet(tmp_path / "rows.parquet")
    dataset.save_to_disk(tmp_path / "saved")
    DatasetDict(train=dataset, test=dataset.select([0])).save_to_disk(tmp_path / "splits")
    dataset.to_parquet(tmp_path / "repository" / "train.parquet")
    folders = [tmp_path / name for name in ("rows.parquet", "saved", "splits", "repository")]
    for source in (
        dataset,
        dataset.with_format("numpy"),
        dataset.to_iterable_dataset(),
        pandas.DataFrame(ROWS),
        *folders,
    ):
        assert read(source) == read(ROWS)


def test_answers_may_mix_numbers_and_text(tmp_path):
    answers = [9007199254740993, 2.5, "x", 1e-5]
    (tmp_path / "mixed.jsonl").write_text("\n".join(json.dumps({"input": f"{n}?", "target": n}) for n in answers))
    assert [reference_text(problem.answer) for problem in read(tmp_path / "mixed.jsonl")] == [
        "9007199254740993",
        "2.5",
        "x",
        "0.00001",
    ]


@pytest.mark.parametrize(
    ("row", "config", "text", "answer"),
    [
        ({"problem": "P", "solution": "So 2.", "answer": "1"}, {}, "P", "1"),
        ({"prompt": [{"role": "user", "content": "P"}], "reward_model": {"ground_truth": "7"}}, {}, "P", "7"),
        ({"messages": [{"role": "user", "content": "P"}, {"role": "assistant", "content": "#### 7"}]}, {}, "P", "7"),
        ({"prompt": "P", "completion": [{"role": "assistant", "content": r"\boxed{7}"}]}, {}, "P", "7"),
        ({"q": "P", "meta": {"gold": 7}}, {"problem_column": "q", "answer_column": "meta.gold"}, "P", "7"),
        ({"a": "{b}", "b": 2, "answer": 7}, {"prompt_template": r"{a} {b} \text{b} {1}"}, r"{b} 2 \text{b} {1}", "7"),
        (
            {"question": "P", "choices": {"text": ["x", "y"], "label": ["1", "2"]}, "answerKey": "2"},
            {},
            "P\n\nA. x\nB. y",
            "B",
        ),
        ({"question": "P", "choices": ["x", "y"], "answer": 0}, {}, "P\n\nA. x\nB. y", "A"),
        ({"question": "P", "options": ["x", "y"], "answer": "y"}, {}, "P\n\nA. x\nB. y", "B"),
        ({"question": "P", "options": [], "answer": "41"}, {}, "P", "41"),
    ],
)
def test_usual_shapes(row, config, text, answer):
    (problem,) = read([row], **config)
    assert problem.messages == [{"role": "user", "content": f"{text}\n\n{INSTRUCTION}"}]
    assert problem.bare_answer == answer


@pytest.mark.parametrize(
    ("source", "config", "message"),
    [
        ("missing.jsonl", {}, "no file or folder missing.jsonl"),
        ([], {}, "has no rows"),
        ([{"text": "P", "answer": 1}], {}, "columns are: 'text', 'answer'. Set `problem_column`"),
        ([{"question": "P"}], {}, "none of the columns answer.*Set `answer_column`"),
        ([{"question": "P", "answer": 1, "Answer": 2}], {}, "both 'answer' and 'Answer'"),
        ([{"question": "P", "answer": 1}], {"answer_column": "gold"}, "`answer_column` names 'gold'"),
        ([{"question": "P", "answer": 1}], {"prompt_template": "{question} {Answer}"}, "give away the reference"),
        ([{"question": "P", "answer": 1}], {"prompt_template": "{qestion}"}, "`prompt_template` names 'qestion'"),
        ([{"question": "P", "answer": "proof"}], {}, "Row 1: the reference is the placeholder 'proof'"),
        ([{"question": "P", "answer": "A", "choices": "x or y"}], {}, "is text, not a list"),
    ],
)
def test_bad_input_names_its_cause(source, config, message):
    with pytest.raises(InputError, match=message):
        read(source, **config)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("old.csv", "question,answer\ncafé,1\n".encode("cp1252"), "not UTF-8"),
        ("twice.csv", b"question,answer,answer\nP,1,2\n", "two columns named 'answer'"),
        ("open.csv", b'question,answer\n"P,1\nQ,2\n', "unexpected end of data"),
        ("title.csv", b"Week 3\n\nquestion,answer\nP,1\n", "'Week 3'; delete any lines above the real header"),
        ("cut.json", b'[{"question": "P"', "Cannot read"),
        ("sheet.xlsx", b"PK", ".jsonl, .json, .csv"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path / name)


def test_bad_rows_are_skipped_by_name_and_do_not_count_towards_the_limit(tmp_path):
    good = json.dumps({"question": "P", "answer": 1})
    rows = [
        {"question": "", "answer": 1},
        {"question": "Q"},
        {"question": "\ud800", "answer": 1},
        {"question": "x" * 2_000_001, "answer": 1},
        [1],
    ]
    lines = [good, "{torn", good, *map(json.dumps, rows), good.replace("P", "R"), good.replace("P", "S")]
    (tmp_path / "rows.jsonl").write_text("\n".join(lines))
    reasons = [problem.skipped for problem in read(tmp_path / "rows.jsonl", max_problems=2)]
    expected = [
        None,
        "line 2 is not JSON",
        "repeats row 1",
        "no question",
        "empty",
        "Unicode",
        "limit is",
        "not an object",
        None,
    ]
    assert all(reason is part is None or part in reason for reason, part in zip(reasons, expected, strict=True))


def test_an_unquoted_thousands_separator_is_not_misread(tmp_path):
    (tmp_path / "rows.csv").write_text("question,answer\nP,1,200\nQ,5\n")
    assert [problem.skipped and problem.skipped[:21] for problem in read(tmp_path / "rows.csv")] == [
        "line 2 has more cells",
        None,
    ]


def test_test_problems_are_excluded_however_they_are_spaced_or_wrapped(tmp_path):
    held_out = "Ann has 12 pears and gives 5 of them to her brother Tom. How many pears does Ann have left?"
    (tmp_path / "test.jsonl").write_text(
        json.dumps({"problem": held_out}) + "\n" + json.dumps({"problem": "Find 2+2."})
    )
    questions = [
        held_out.upper().replace(".", " ."),
        f"Answer briefly. {held_out}",
        "find 2 + 2",
        "Find 2-2.",
        held_out.replace("12", "30").replace("5", "8"),
    ]
    problems = read(
        [{"question": question, "answer": 1} for question in questions], exclude=[str(tmp_path / "test.jsonl")]
    )
    assert [bool(problem.skipped) for problem in problems] == [True, True, True, False, False]


def test_images_come_from_folders_datasets_and_paths(tmp_path):
    for color in ("red", "blue"):
        tiny.picture(color).save(tmp_path / f"{color}.png")
    rows = [{"file_name": f"{color}.png", "question": "Find x", "answer": 1} for color in ("red", "blue", "lost")]
    (tmp_path / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    red, blue, lost = read(tmp_path)
    assert red.id != blue.id and not blue.skipped and lost.skipped == "its image 'lost.png' cannot be read"
    (same,) = read(Dataset.from_list([{"image": tiny.picture("red"), "question": "Find x", "answer": 1}]))
    assert same.id == red.id


def test_placeholders_put_images_in_their_place():
    (problem,) = read(
        [{"images": [b"1", b"2", b"3"], "question": "Is <image3> like <image>? See <image3>.", "answer": 1}],
        instruction="",
    )
    assert [part.get("text") for part in problem.messages[0]["content"]] == [
        None,
        "Is ",
        None,
        " like ",
        None,
        "? See ",
        "(image 3)",
        ".",
    ]
    assert problem.images == [b"2", b"3", b"1"]
