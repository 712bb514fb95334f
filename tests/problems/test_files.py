import bz2
import gzip
import json
import lzma

import openpyxl
import pandas
import pytest
from datasets import ClassLabel, Dataset, DatasetDict

from tests.problems.reading import asked, json_lines, read, write
from trl_search.answers.reference import reference_text
from trl_search.errors import InputError
from trl_search.problems.sources.rows import open_rows

ANSWERS = ["025", "1,200", "1/2", "3.10", "None", "NA", "2020-01-01"]
ROWS = [{"question": f'Café {n}; say "how many",\nplease?', "answer": answer} for n, answer in enumerate(ANSWERS)]
LINES = json_lines(ROWS)


def table(separator=",", rows=ROWS, **changes):
    return pandas.DataFrame(rows).rename(columns=changes).to_csv(index=False, sep=separator)


FILES = {
    "plain.jsonl": LINES,
    "windows.jsonl": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "list.json": json.dumps(ROWS, indent=2),
    "lines.json": LINES,
    "list.jsonl": json.dumps(ROWS, indent=2),
    "packed.jsonl.gz": gzip.compress(LINES.encode()),
    "packed.json.xz": lzma.compress(json.dumps(ROWS).encode()),
    "packed.csv.bz2": bz2.compress(table().encode()),
    "wrapped.json": json.dumps({"canary": "x", "authors": [{"name": "N"}], "examples": ROWS}),
    "keyed.json": json.dumps({f"id{n}": row for n, row in enumerate(ROWS)}, indent=1),
    "keyed_and_wrapped.json": json.dumps({"version": 1, "data": dict(enumerate(ROWS))}),
    "splits.json": json.dumps({"test": ROWS[:1], "train": ROWS}),
    "pandas.json": pandas.DataFrame(ROWS).to_json(),
    "pandas_split.json": pandas.DataFrame(ROWS).to_json(orient="split"),
    "columns.json": json.dumps(pandas.DataFrame(ROWS).to_dict("list")),
    "title.csv": "Week 3, homework\n\n" + table(),
    "padded_title.csv": "Problem;\nExported by;Ana\n;\n" + table(";"),
    "sep.csv": "sep=;\r\n" + table(";"),
    "sep_bar.csv": "\ufeffsep=|\n" + table("|"),
    "spaced.csv": "answer, question\n"
    + "".join('"{answer}", "{}"\n'.format(row["question"].replace('"', '""'), **row) for row in ROWS),
    "two_in_one.csv": table(rows=ROWS[:3]) + table(rows=ROWS[3:]),
    "plain.csv": table(),
    "plain.tsv": table("\t"),
    "excel.CSV": "\ufeff" + table(";", question=" Question ", answer="ANSWER").replace("\n", "\r\n") + ";\r\n\r\n",
}


@pytest.mark.parametrize("name", FILES)
def test_every_text_file_gives_the_same_problems_with_answers_as_typed(name, tmp_path):
    write(tmp_path / name, FILES[name])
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
    ("name", "content", "message"),
    [
        ("old.csv", "question,answer\ncafé,1\n".encode("cp1252"), "not UTF-8"),
        ("twice.csv", b"question,answer,answer\nP,1,2\n", "two columns named 'answer'"),
        ("open.csv", b'question,answer\n"P,1\nQ,2\n', "from line 2: unexpected end of data"),
        ("cut.json", b'[{"question": "P"', "Cannot read"),
        ("sheet.xlsx", b"PK", "as a spreadsheet"),
        ("notes.docx", b"PK", "a file of problems is .jsonl, .json"),
        ("cut.jsonl.gz", gzip.compress(LINES.encode(), mtime=0)[:-12], "Cannot read"),
        ("cut.parquet", b"PAR1", "as Parquet"),
        ("ids.json", b'{"1": {"question": "P"}, "1": {"question": "Q"}}', "2 rows have the key '1'"),
        ("bare.tsv", b"What is 2+2?\t4\nWhat is 3+3?\t6\n", "no header.*Add a first line"),
        ("words.tsv", b"Capital of Peru\tLima\nCapital of Chad\tN'Djamena\n", "no header.*Add a first line"),
        ("one.tsv", b"What is 2+2?\t4\n", "no header.*Add a first line"),
        ("mmlu.csv", b"Which is even?,1,2,3,3,B\nWhich is odd?,1,2,4,6,A\n", "Add a first line"),
        ("mixed.tsv", b'question\tanswer\nP\t1\n"Hi" he said\t2\n"two\nlines"\t3\n', "from line 3"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_trusted_is_refused(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path / name)


def test_an_unquoted_thousands_separator_is_not_misread(tmp_path):
    (tmp_path / "rows.csv").write_text("question,answer\nP,1,200\nQ,5\n")
    assert [problem.skipped and problem.skipped[:21] for problem in read(tmp_path / "rows.csv")] == [
        "line 2 has more cells",
        None,
    ]


def test_a_title_stands_above_a_header_of_the_users_own_names(tmp_path):
    path = write(tmp_path / "rows.csv", "Week 3\n\nFrage;Wert\nP;1\nquestion;2\n")
    assert asked(path, problem_column="Frage", answer_column="Wert") == [("P", "1"), ("question", "2")]


def test_a_header_of_sentences_is_read_once_its_columns_are_named(tmp_path):
    path = write(tmp_path / "form.csv", "What do you ask?,Result\nP,1\n")
    with pytest.raises(InputError, match="If that line is the header, set `problem_column`"):
        read(path)
    assert asked(path, problem_column="What do you ask?", answer_column="Result") == [("P", "1")]


@pytest.mark.parametrize(
    "rows",
    [
        [('"Five, said Ana. How many?', "5"), ("And then?", "6"), ('How long is 7"', "7"), ("Last?", "8")],
        [('"Five" is how many?', "5"), ('"Six"', "6")],
        [("First?", "1"), ('"Never closed', "2"), ("Last?", "3")],
        [("Inches?", '"2'), ("More inches?", '3"')],
    ],
)
def test_quotes_in_an_unquoted_tsv_are_text(rows, tmp_path):
    path = write(tmp_path / "rows.tsv", "".join("\t".join(row) + "\n" for row in [("question", "answer"), *rows]))
    assert [(row["question"], row["answer"]) for row in open_rows(path).items] == rows


def test_a_quoted_tsv_may_hold_tabs_and_line_breaks(tmp_path):
    rows = [{"question": q, "answer": "1"} for q in ("def f():\n\treturn 1\nf()?", "a\tb\n1\t2", '"Hi" he said')]
    assert list(open_rows(write(tmp_path / "rows.tsv", table("\t", rows))).items) == rows
    rows = [{"id": "1", "question": 'Say "two\nlines"', "answer": "1"}]
    assert list(open_rows(write(tmp_path / "rows.tsv", table("\t", rows))).items) == rows


def numbers(tmp_path, separator, *answers):
    rows = [{"question": f"P{n}", "answer": answer} for n, answer in enumerate(answers)]
    return write(tmp_path / "rows.csv", table(separator, rows))


@pytest.mark.parametrize(
    ("separator", "typed", "meant"),
    [
        (";", ["1,125", *["7"] * 300, "3,5"], ["1.125", *["7"] * 300, "3.5"]),
        (
            ";",
            ["-0,125", "1.234,5", "1\xa0234,5", "2.000", "2,5 kg"],
            ["-0.125", "1234.5", "1234.5", "2000", "2.5 kg"],
        ),
        (";", ["1,125", "3.5"], ["1,125", "3.5"]),
        (";", ["1.125", "(3,5)"], ["1.125", "(3,5)"]),
        (",", ["1,125", "7"], ["1,125", "7"]),
        (",", ["3,5", "x+1"], ["3,5", "x+1"]),
    ],
)
def test_the_whole_column_tells_the_decimal_mark(separator, typed, meant, tmp_path):
    assert [problem.answer for problem in read(numbers(tmp_path, separator, *typed))] == meant


@pytest.mark.parametrize(("separator", "other"), [(";", "7"), (",", "3,5"), ("\t", "3,5")])
def test_a_comma_that_may_be_decimal_is_named_and_an_option_settles_it(separator, other, tmp_path):
    path = numbers(tmp_path, separator, "1,125", other)
    with pytest.raises(InputError, match="decimal commas.*`decimal_mark`"):
        read(path)
    assert [read(path, decimal_mark=mark)[0].answer for mark in ",."] == ["1.125", "1,125"]


@pytest.mark.parametrize("negative", ["(3)", "3-"])
def test_an_accountants_negative_number_is_named(negative, tmp_path):
    with pytest.raises(InputError, match="may be a negative number"):
        read(numbers(tmp_path, ",", "7", negative))
    assert [problem.answer for problem in read(numbers(tmp_path, ",", "(1)", "(3)"))] == ["(1)", "(3)"]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for title, lines in sheets.items():
        sheet = book.create_sheet(title)
        for line in lines:
            sheet.append(line)
    book.save(path)
    return path


def test_a_spreadsheet_is_read_as_it_is_shown(tmp_path):
    lines = [
        ["Week 3"],
        [],
        [None, "Question", "Answer"],
        [None, "P", 7],
        [],
        [None, "Q", 0.1 + 0.2],
        [None, 12, "025"],
    ]
    path = workbook(tmp_path / "rows.xlsx", notes=[["Written in May"]], problems=lines)
    assert asked(path) == [("P", "7"), ("Q", "0.3"), ("12", "025")]


def test_a_merged_cell_belongs_to_each_of_its_rows(tmp_path):
    path = workbook(tmp_path / "rows.xlsx", one=[["passage", "question", "answer"], ["S", "P", 1], [None, "Q", 2]])
    book = openpyxl.load_workbook(path)
    book["one"].merge_cells("A2:A3")
    book.save(path)
    assert asked(path) == [("S\n\nP", "1"), ("S\n\nQ", "2")]


def test_of_two_sheets_with_problems_one_must_be_named(tmp_path):
    header = ["question", "answer"]
    path = workbook(tmp_path / "rows.xlsx", easy=[header, ["P", 1]], hard=[header, ["Q", 2]])
    with pytest.raises(InputError, match="'easy', 'hard'. Name one in `dataset_config`"):
        read(path)
    assert asked(open_rows(path, "hard")) == [("Q", "2")]


def test_of_two_groups_in_a_json_file_one_must_be_named(tmp_path):
    path = write(tmp_path / "rows.json", json.dumps({"easy": ROWS[:1], "hard": ROWS[1:]}))
    with pytest.raises(InputError, match="easy, hard, with `dataset_split`"):
        read(path)
    assert asked(open_rows(path, split="hard")) == asked(ROWS[1:])


@pytest.mark.parametrize("name", ["row.json", "row.jsonl"])
def test_a_single_row_is_not_taken_for_a_wrapper_of_its_lists(name, tmp_path):
    row = {"question": "P", "answer": 1, "parts": [{"question": "Q", "answer": 2}]}
    assert asked(write(tmp_path / name, json.dumps(row))) == [("P", "1")]


def test_a_passage_beside_the_rows_of_a_json_file_belongs_to_each(tmp_path):
    document = {"passage": "Ana is 9.", "questions": [{"question": "Age?", "answer": 9}]}
    assert asked(write(tmp_path / "rows.json", json.dumps(document))) == [("Ana is 9.\n\nAge?", "9")]


def test_every_file_of_a_folder_is_read_as_it_is_by_itself(tmp_path):
    folder = tmp_path / "set [v2]"
    write(folder / "a.csv", "question,answer\nP,0101\n")
    write(folder / "b.jsonl", json_lines([{"Question": "Q", "answer": "NA"}, {"problem": "R", "target": 3}]))
    write(folder / "more" / "c.tsv.gz", gzip.compress(b"question\tanswer\nS\t1.10\n"))
    Dataset.from_list([{"question": "T", "answer": "05"}]).to_parquet(tmp_path / "rows.parquet")
    (tmp_path / "rows.parquet").rename(folder / "z.parquet")
    write(folder / ".cache" / "old.csv", "question,answer\nU,1\n")
    assert asked(folder) == [("P", "0101"), ("Q", "NA"), ("R", "3"), ("S", "1.10"), ("T", "05")]


def test_a_folders_splits_stay_apart_and_no_file_is_left_out_in_silence(tmp_path):
    for name in ("train-1.csv", "train/2.csv", "test.csv", "extra.csv"):
        write(tmp_path / name, f"question,answer\n{name},01\n")
    with pytest.raises(InputError, match="extra.csv is in none of the splits.*'train' in its name.*`dataset_split`"):
        read(tmp_path)
    assert asked(open_rows(tmp_path, split="test")) == [("test.csv", "01")]
    (tmp_path / "extra.csv").rename(tmp_path / "extra_train.csv")
    assert sorted(text for text, _ in asked(tmp_path)) == ["extra.csv", "train-1.csv", "train/2.csv"]


def test_a_folders_card_says_which_files_a_config_has(tmp_path):
    for name in "ab":
        write(tmp_path / f"{name}.csv", f"question,answer\n{name},0101\n")
    configs = "".join(f"- config_name: {name}\n  data_files: {name}.csv\n" for name in "ab")
    write(tmp_path / "README.md", f"---\nconfigs:\n{configs}---\n")
    assert asked(open_rows(tmp_path, "b")) == [("b", "0101")]


def test_a_data_frames_arrays_are_read_as_the_files_lists(tmp_path):
    row = {"prompt": [{"role": "user", "content": "P"}], "choices": {"text": ["x", "y"], "label": ["A", "B"]}}
    Dataset.from_list([row | {"answer": ["B"]}]).to_parquet(tmp_path / "rows.parquet")
    frame = pandas.read_parquet(tmp_path / "rows.parquet")
    assert read(frame) == read(frame.to_dict("records")) == read(tmp_path / "rows.parquet")
    assert asked(frame) == [("P\n\nA. x\nB. y", "B")]


def test_lists_that_a_table_holds_as_text_are_read_as_lists(tmp_path):
    rows = [{"prompt": [{"role": "user", "content": "P"}], "choices": ["it's", r"\frac12"], "answer": 1}]
    assert asked(write(tmp_path / "rows.csv", table(rows=rows))) == asked(rows) == [("P\n\nA. it's\nB. \\frac12", "B")]


def test_a_class_label_is_read_by_its_name(tmp_path):
    rows = [{"question": f"P{label}", "answer": label} for label in (1, 0, -1)]
    dataset = Dataset.from_list(rows).cast_column("answer", ClassLabel(names=["no", "yes"]))
    dataset.to_parquet(tmp_path / "rows.parquet")
    for source in (dataset, dataset.to_iterable_dataset(), tmp_path / "rows.parquet", tmp_path):
        assert asked(source) == [("P1", "yes"), ("P0", "no"), "the reference is empty"]
    assert read(dataset)[0].columns == rows[0]
