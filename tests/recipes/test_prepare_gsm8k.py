import runpy
import sys

import pytest

from support.programs import ROOT, run

SCRIPT = ROOT / "scripts/prepare-gsm8k.py"
read_split = runpy.run_path(str(SCRIPT))["read_split"]

LINES = '{"question": "Zoë has 1,000 + 1.", "answer": "Add.\\n#### 1,001"}\n\n{" Question": "Q", "ANSWER": -2.0}\n'


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_rows_are_what_verls_reward_expects_however_the_file_was_saved(tmp_path, encoding, newline):
    (tmp_path / "Train.JSONL").write_text(LINES, encoding, newline=newline)
    rows = read_split(tmp_path, "train")
    assert [row["reward_model"]["ground_truth"] for row in rows] == ["1001", "-2"]
    assert rows[0]["data_source"] == "openai/gsm8k"
    assert rows[0]["prompt"][0]["content"].startswith("Zoë has")
    assert "####" in rows[0]["prompt"][0]["content"]


@pytest.mark.parametrize(
    ("test_split", "words"),
    [
        (None, "has no test.jsonl"),
        ("", "is empty"),
        (LINES + "{oops\n", "line 4 is not JSON"),
        ('{"question": "Q"}', 'line 1 needs a "question" and an "answer"'),
        ('{"question": "Q", "answer": "#### 1,5"}', "ends in '1,5'"),
    ],
)
def test_a_bad_file_is_named_and_nothing_is_written(tmp_path, test_split, words):
    (tmp_path / "train.jsonl").write_text(LINES)
    if test_split is not None:
        (tmp_path / "test.jsonl").write_text(test_split)
    done = run(sys.executable, SCRIPT, "--from", tmp_path, "--out", tmp_path / "out")
    assert done.returncode == 64
    assert words in done.stderr
    assert not (tmp_path / "out").exists()
