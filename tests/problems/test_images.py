import json

import pytest
from datasets import Dataset

from tests import tiny
from tests.problems.reading import json_lines, read, sums, write
from trl_search.problems.config import INSTRUCTION, ProblemConfig
from trl_search.problems.reader import ProblemReader


def test_images_come_from_folders_datasets_and_paths(tmp_path):
    for color in ("red", "blue"):
        tiny.picture(color).save(tmp_path / f"{color}.png")
    rows = [{"file_name": f"{color}.png", "question": "Find x", "answer": 1} for color in ("red", "blue", "lost")]
    (tmp_path / "metadata.jsonl").write_text("\n".join(map(json.dumps, rows)))
    red, blue, lost = read(tmp_path)
    assert red.id != blue.id and not blue.skipped and lost.skipped == "its image 'lost.png' cannot be read"
    (same,) = read(Dataset.from_list([{"image": tiny.picture("red"), "question": "Find x", "answer": 1}]))
    assert same.id == red.id


@pytest.mark.parametrize("question", ["Find x", "Find x in <image>", "<image> Find x", "", r"Put x in \boxed{}"])
def test_an_instruction_added_later_gives_the_same_problem(question):
    rows = [{"images": [b"1"], "question": question, "answer": 1}]
    (bare,) = read(rows, instruction="")
    assert [bare.with_instruction(INSTRUCTION)] == read(rows)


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


def test_an_image_is_found_however_late_the_first_one_comes(tmp_path):
    write(tmp_path / "late.png", b"late")
    for column in ("image", "file_name", "image_path"):
        path = write(
            tmp_path / "rows.jsonl", json_lines([*sums(1200), {"question": "P", "answer": 1, column: "late.png"}])
        )
        reader = ProblemReader(path, ProblemConfig())
        assert reader.columns.image == column
        assert list(reader)[-1].images == [b"late"]


def test_numbered_image_columns_are_all_used_and_a_solutions_image_is_not():
    row = {"question": "<image 2> or <image 1>?", "answer": 1, "image_1": b"1", "image_2": b"2", "image_3": None}
    assert read([row | {"solution_image": b"3", "figure": "Figure 2.1"}])[0].images == [b"2", b"1"]


def test_a_datasets_image_column_may_have_any_name():
    pictures = {"chart": tiny.picture("red"), "worked_solution": tiny.picture("blue")}
    (problem,) = read(Dataset.from_list([{"question": "P", "answer": 1, **pictures}]))
    assert problem.images == read([{"question": "P", "answer": 1, "image": pictures["chart"]}])[0].images


def test_a_decoded_image_is_preferred_to_a_path_on_its_makers_disk():
    assert read([{"question": "P", "answer": 1, "image": "images/1.jpg", "decoded_image": b"1"}])[0].images == [b"1"]


def test_an_image_folder_with_splits(tmp_path):
    for split in ("train", "test"):
        write(tmp_path / split / "metadata.csv", f"file_name,question,answer\na.png,{split},01\n")
        tiny.picture("red").save(tmp_path / split / "a.png")
    (problem,) = read(tmp_path, instruction="")
    assert (problem.text, problem.answer) == ("train", "01")
    assert problem.images == [(tmp_path / "train" / "a.png").read_bytes()]
