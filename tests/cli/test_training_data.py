import csv
import gzip
import json

import pytest

from tests import tiny
from trl_search.cli import main
from trl_search.cli.training_data import load_rows
from trl_search.errors import InputError

ROWS = [{"prompt": "Bond's number?", "completion": "007"}, {"prompt": "None", "completion": "1.50"}]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)


def load(path):
    return load_rows(str(path), None, "train", streaming=False).to_list()


def save_table(path, rows):
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter="\t" if path.suffix == ".tsv" else ",")
        writer.writeheader()
        writer.writerows(rows)
    return path


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.ndjson", "ROWS.JSONL", "rows [1].jsonl", "rows.jsonl.gz"])
def test_json_lines_load_under_any_usual_name(name, tmp_path):
    (tmp_path / name).write_bytes(gzip.compress(LINES.encode()) if name.endswith(".gz") else LINES.encode("utf-8-sig"))
    assert load(tmp_path / name) == ROWS


@pytest.mark.parametrize("name", ["rows.csv", "rows.tsv"])
def test_a_tables_cells_stay_as_they_were_typed(name, tmp_path):
    assert load(save_table(tmp_path / name, ROWS)) == ROWS


def test_a_table_holds_conversations_and_tree_pairs(tmp_path):
    turns = [{"role": "user", "content": "2 + 2?"}]
    rows = [{"prompt": json.dumps(turns), "prefix": "", "chosen_step": step} for step in ("So 4.", "")]
    expected = [{"prompt": turns, "prefix": "", "chosen_step": step} for step in ("So 4.", None)]
    assert load(save_table(tmp_path / "pairs.csv", rows)) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("rows.doc", LINES, "Cannot read .*rows.doc"),
        ("rows.jsonl", LINES + "{broken", "Cannot load"),
        ("rows.csv", "prompt,completion\na,b,c\n", "Row 1 .* more cells"),
    ],
)
def test_a_file_that_cannot_be_read_is_one_message(name, content, message, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        load(tmp_path / name)


@pytest.mark.parametrize(
    ("columns", "flags", "tokens"),
    [
        ({"problem_id": "0" * 16}, [], 1200 + 2),
        ({"problem_id": "0" * 16}, ["--max_length", "1024"], 1024),
        ({}, [], 1024),
    ],
)
def test_sft_cuts_a_runs_long_solution_only_when_told_to(columns, flags, tokens, model_dir, tmp_path):
    assert len(tiny.tokenizer().encode("1" + "7" * 1200)) == 1201
    (tmp_path / "rows.jsonl").write_text(json.dumps({"prompt": "1", "completion": "7" * 1200, **columns}))
    flags = [*flags, "--dataset_name", str(tmp_path / "rows.jsonl"), "--output_dir", str(tmp_path)]
    main(["sft", "--model_name_or_path", model_dir, "--max_steps", "1", "--report_to", "none", *flags])
    assert json.loads((tmp_path / "trainer_state.json").read_text())["log_history"][-1]["num_tokens"] == tokens
