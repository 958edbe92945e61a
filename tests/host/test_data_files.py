"""A file as people save it gives the clean file's rows, and nothing in it is lost without a word."""

import gzip
import io
import json

import openpyxl
import pandas
import pyarrow.parquet
import pytest

from rlbake.image.extras import datasets
from rltrain.data import DataError
from support.tables import AS_OBJECTS, CHAT, ROWS, baked, lines, table, truths


def workbook(rows):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Problems")
    for row in rows:
        sheet.append([int(cell) if cell.isdigit() else cell for cell in row])
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


ORDINARY = {
    "title.csv": table([("My problems, v2",), (), ("", ""), *ROWS]),
    "title-with-a-quote.csv": '"Question bank\n' + table(ROWS, ";"),
    "total.csv": table([*ROWS, ("Total", "12")]),
    "hint.csv": "sep=;\r\n" + table(ROWS, ";"),
    "bars.txt": table(ROWS, "|"),
    "two-files.csv": table(ROWS[:3]) + "\ufeff" + table([ROWS[0], *ROWS[3:]]),
    "padded.csv": table([(*row, "", "") for row in ROWS]),
    "excel.csv": table(ROWS).encode("cp1252"),
    "mac.csv": table(ROWS).replace("\r\n", "\r"),
    "book.xlsx": workbook([("Problems",), (), *ROWS]),
    "packed.csv.gz": gzip.compress(table(ROWS).encode()),
    "packed.JSONL.GZ": gzip.compress(lines(*AS_OBJECTS).encode("utf-16")),
    "wrapped.json": json.dumps({"version": 2, "data": AS_OBJECTS}, indent=1),
    "wrapped.jsonl": json.dumps({"data": AS_OBJECTS}),
    "lines.json": lines(*AS_OBJECTS),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_file_gives_the_clean_files_rows(tmp_path, name):
    assert baked(tmp_path, name, ORDINARY[name])[0] == baked(tmp_path, "clean.csv", table(ROWS))[0]


NATIVE = {"prompt": CHAT, "data_source": "openai/gsm8k"}


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.csv", "question;answer\nQ;4\nQ;1,125\n", "line 3.*may be 1125 or 1.125"),
        ("a.csv", table([*ROWS, ("Q", "x+1"), ("Q", "a}{")]), "line 7: the answer"),
        ("a.csv", "question,answer,Answer\nQ,1,2\n", "line 1 has two columns"),
        ("a.jsonl", '{"question": "Q", "answer": 1, "answer": 2}\n' * 2, "line 1 has two columns"),
        ("a.jsonl", '{"question": "2 \\times 3", "answer": 6}\n' * 2, "line 1: the question has a control character"),
        ("a.tsv", 'question\tanswer\n"A pole\t60\nB\t4\nAs in 3"\t12\n', "stray quote joins a.tsv lines 2 to 4"),
        ("a.csv", 'question,answer\n"A pole,60\nAs in 3",12\n', "stray quote joins a.csv lines 2 to 3"),
        ("a.json", '[\n{"question": "Q", "answer": 1}\n{"question": "Q"}]', "line 3 is not JSON"),
        ("a.jsonl", lines(*[{"question": "Q", "answer": True}] * 2), "True is a bool.*own-reward"),
        ("a.jsonl", lines(*[NATIVE | {"reward_model": {"answer": "3"}}] * 2), "has no ground_truth"),
        ("a.jsonl", lines(*[NATIVE | {"reward_model": {"ground_truth": "three"}}] * 2), "no response can earn"),
        ("a.jsonl", lines(*[{"prompt": [{"role": "robot", "content": "Q"}], "answer": 1}] * 2), "unknown role"),
        ("a.csv.gz", gzip.compress(table(ROWS).encode())[:-9], "truncated"),
        ("a.xlsx", "question,answer", "not an Excel workbook"),
    ],
    ids=range(14),
)
def test_what_cannot_work_is_refused_with_its_cause(tmp_path, name, content, words):
    with pytest.raises(DataError, match=f"(?s){words}"):
        baked(tmp_path, name, content)
    assert not (tmp_path / "out").exists()


def through_pandas(rows):
    """It reads a parquet file's lists as numpy's, which are written without commas."""
    pandas.DataFrame(rows).to_parquet(buffer := io.BytesIO())
    return pandas.read_parquet(buffer).to_csv()


SHARE_GPT = [{"from": "system", "value": "Be brief."}, {"from": "human", "value": CHAT[1]["content"]}]
CHATS = {
    "lists.jsonl": lines(*[{"prompt": CHAT, "answer": "2"}] * 2),
    "pandas.csv": pandas.DataFrame([{"prompt": CHAT, "answer": "2"}] * 2).to_csv(index=False),
    "numpy.csv": through_pandas([{"prompt": CHAT, "answer": "2"}] * 2),
    "json.csv": table([("messages", "answer"), *[(json.dumps(CHAT), "2")] * 2]),
    "sharegpt.jsonl": lines(*[{"conversations": [*SHARE_GPT, {"from": "gpt", "value": "2"}]}] * 2),
}


@pytest.mark.parametrize("name", CHATS)
def test_a_chat_stays_one_with_any_reward(tmp_path, name):
    own, maths = (baked(tmp_path, name, CHATS[name], reward)[0][0] for reward in ("mine", None))
    assert (own["prompt"], truths([own, maths])) == (CHAT, ["2", "2"])
    assert [turn["content"].partition("\nWork it out")[0] for turn in maths["prompt"]] == [
        each["content"] for each in CHAT
    ]


def test_with_an_own_reward_the_answer_is_optional_and_every_column_reaches_it(tmp_path):
    rows = [
        {"prompt": " Write add().\n", "tests": ["assert add(1, 2) == 3"], "Priority": 1},
        {"prompt": "B", "Priority": "high"},
    ]
    (tmp_path / "my code.jsonl").write_text(lines(*rows))
    dataset = datasets.parse(str(tmp_path / "my code.jsonl")).prepare(tmp_path / "out", own_reward=True)
    (first,) = pyarrow.parquet.read_table(dataset.folder / "train.parquet").to_pylist()
    assert first == {
        "data_source": "my-code",
        "prompt": [{"role": "user", "content": " Write add().\n"}],
        "reward_model": {"style": "rule", "ground_truth": ""},
        "extra_info": {"split": "train", "index": 0, "tests": ["assert add(1, 2) == 3"], "Priority": "1"},
    }


def test_a_column_may_begin_after_the_first_batch(tmp_path):
    rows = [{"prompt": "Q", "about": {"a": 1}}] * 6000 + [{"prompt": "Q", "about": {"a": 0.5, "b": "x"}, "late": [1]}]
    last = baked(tmp_path, "a.jsonl", lines(*rows), "mine")[0][-1]["extra_info"]
    assert (last["about"], last["late"]) == ({"a": 0.5, "b": "x"}, [1])


@pytest.mark.parametrize("odd", [{}, [1, "a"], {"a": [{"b": 1}, {"b": "x"}]}])
def test_a_value_that_parquet_cannot_hold_becomes_json(tmp_path, odd):
    rows, _said = baked(tmp_path, "a.jsonl", lines(*[{"prompt": "Q", "odd": odd}] * 2), "mine")
    assert json.loads(rows[0]["extra_info"]["odd"]) == odd


@pytest.mark.parametrize(
    ("content", "own_reward", "words"),
    [
        (table([ROWS[0], ("Сколько", "1")]).encode("cp1251"), None, "read as Windows-1252"),
        ("question,prompt,answer\n,Be nice.,1\n", None, "'question' is empty, so 'prompt' is used"),
        ("question,answer,reward_model\nQ,1,mine\n", None, "'reward_model' is not used"),
        ("instruction,input\nTranslate.,Hallo\n", "mine", "'input' reaches the reward, but the model never sees it"),
    ],
)
def test_a_loss_is_named(tmp_path, content, own_reward, words):
    assert words in baked(tmp_path, "a.csv", content, own_reward)[1]
