"""What is baked can earn verl's own reward, and nothing is lost without a word."""

import csv
import gzip
import importlib.util
import io
import json
import runpy
import sys
from pathlib import Path

import openpyxl
import pandas
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlbake.errors import BadInputError
from rlbake.image.extras import datasets
from rltrain.data import DataError, files
from rltrain.data.bake import Source, bake
from support import hub
from support.programs import rlbake, run

SCORES = Path(importlib.util.find_spec("verl").origin).with_name("utils") / "reward_score"
REWARDS = {
    "openai/gsm8k": (runpy.run_path(str(SCORES / "gsm8k.py"))["compute_score"], "So #### {}"),
    "DigitalLearningGmbH/MATH-lighteval": (
        runpy.run_path(str(SCORES / "math_reward.py"))["compute_score"],
        "\\boxed{{{}}}",
    ),
}
ROWS = [("question", "answer"), *((f"Zoë, what is {n} + {n}?", str(2 * n)) for n in range(4))]
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "It's {1}\n+ 1?"}]


def table(rows, separator=","):
    csv.writer(buffer := io.StringIO(), delimiter=separator).writerows(rows)
    return buffer.getvalue()


def lines(*rows):
    return "".join(f"{json.dumps(row)}\n" for row in rows)


def workbook(rows):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Problems")
    for row in rows:
        sheet.append([int(cell) if cell.isdigit() else cell for cell in row])
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def baked(folder, name, content, own_reward=None):
    """The rows in the file's order, and what is said of them."""
    (path := folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    done = bake(Source({"train": [(path, name)], "test": [(path, name)]}, own_reward=own_reward), folder / "out", print)
    return pyarrow.parquet.read_table(folder / "out/train.parquet").to_pylist(), "\n".join(done.account.lines())


def truths(rows):
    return [row["reward_model"]["ground_truth"] for row in rows]


def earns(row, answer):
    reward, response = REWARDS[row["data_source"]]
    return reward(response.format(answer), row["reward_model"]["ground_truth"]) == 1


AS_OBJECTS = [dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]]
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


@pytest.mark.parametrize(
    ("separator", "cells", "numbers"),
    [
        (",", ["$18", "007", "1e3", "#### 18.", "\u22125", "+2", ".5", "1 200", "-0"], "18 7 1000 18 -5 2 0.5 1200 0"),
        (",", ["The answer is 18.", "€1,200.50", "$4$", "-$3", "1,125"], "18 1200.5 4 -3 1125"),
        (";", ["3,5", "1,125", "1.500", "1.234,50"], "3.5 1.125 1500 1234.5"),
        (";", ["3.5", "1,125", "1.500"], "3.5 1125 1.5"),
        ("\t", ["0,25", "1,125"], "0.25 1.125"),
    ],
)
def test_a_number_is_read_as_the_file_means_it_and_switches_no_reward(tmp_path, separator, cells, numbers):
    rows, _said = baked(tmp_path, "a.csv", table([ROWS[0], *(("Q", cell) for cell in cells)], separator))
    assert {row["data_source"] for row in rows} == {"openai/gsm8k"}
    assert truths(rows) == numbers.split()


@pytest.mark.parametrize(
    "cell",
    [
        "50%",
        "3,5",
        "18 dollars",
        "#DIV/0!",
        "NaN",
        "1.23457E+11",
        "02-Jan",
        "N/A",
        "01101",
        "0.30000000000000004",
        "(5)",
        "3-",
        "7 (approx.)",
    ],
)
def test_a_number_in_disguise_is_refused_by_its_line(tmp_path, cell):
    with pytest.raises(DataError, match=r"a\.csv line 6: the answer ends in"):
        baked(tmp_path, "a.csv", table([*ROWS, ("Q", cell)]))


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


@pytest.mark.parametrize("truth", [3, 3.0, "003", "$3", "#### 3"])
def test_verls_own_rows_are_made_to_work(tmp_path, truth):
    row = {"Prompt": [{"from": "human", "value": "Q"}], "Data_Source": "openai/gsm8k"}
    rows, said = baked(tmp_path, "a.jsonl", lines(*[row | {"Reward_Model": {"ground_truth": truth}}] * 2))
    assert rows[0]["prompt"] == [{"role": "user", "content": "Q"}]
    assert earns(rows[0], "3")
    assert "a.jsonl line 1" in said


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


# Each cell, with the answer that a model would give for it.
amounts = st.decimals(-9999, 99999, places=2).map(lambda n: (n, f"{abs(n).normalize() if not n else n.normalize():f}"))
answers = st.one_of(
    st.tuples(amounts, st.sampled_from(["{}", "{:,}", "${}", "#### {}.", "Add.\n#### {:,}", "{} dollars", "{}%"])).map(
        lambda pair: (pair[1].format(pair[0][0]), pair[0][1])
    ),
    st.sampled_from(
        [("007", "7"), ("Paris", "Paris"), (r"$\frac{1}{2}$", r"\frac{1}{2}"), (r"So $\boxed{x^{2}}$.", "x^{2}")]
    ),
    st.text("ax{}\\$#+ ", min_size=1, max_size=6).map(lambda text: (text, None)),
)
texts = st.text("ab,;\t|\"' \né", max_size=8).map(lambda text: f"q{text}q")


@given(
    st.lists(st.tuples(texts, answers, texts | st.just("")), min_size=2, max_size=4),
    st.sampled_from(",;\t|"),
    st.booleans(),
)
def test_in_any_table_that_is_accepted_each_answer_earns_its_reward_and_no_cell_is_lost(
    tmp_path_factory, rows, separator, own
):
    cells = [("Question", "Answer", "Note"), *((question, cell, note) for question, (cell, _right), note in rows)]
    try:
        made, said = baked(tmp_path_factory.mktemp("table"), "a.csv", table(cells, separator), "mine" * own)
    except DataError as error:
        assert "line" in error.cause  # noqa: PT017
        return
    for row, (question, (cell, right), note) in zip(made, rows, strict=True):
        assert row["prompt"][0]["content"].startswith(question)
        if own:
            assert ((truths([row])[0] or "").strip(), row["extra_info"]["Note"]) == (cell.strip(), note)
        else:
            assert earns(row, right or truths([row])[0]) or "word for word" in said
            assert not note or "'Note' is not used" in said


def test_any_data_set_on_the_hub_is_baked_by_its_id_without_its_few_bad_rows(tmp_path):
    rows = [*AS_OBJECTS * 10, {"question": "Q", "answer": "#N/A"}]
    held = {
        f"{config}/{split}.jsonl": lines(*rows).encode() for config in ("easy", "hard") for split in ("train", "dev")
    }
    with hub.serving({**held, "README.md": b""}, tmp_path) as server:
        vague, named = (
            rlbake("build", "--dry-run", "--dataset", name, env=server.env) for name in ("me/sums", "me/sums:hard")
        )
    assert vague.returncode == 64
    assert "easy, hard" in vague.stderr
    assert f'rlbake.dataset.sums="{hub.COMMIT}"' in named.stdout
    assert "40 rows to train on and 40 to test on" in named.stderr
    assert "left out: me/sums/hard/train.jsonl line 41" in named.stderr
    assert "user: 'Zoë, what is 0 + 0?" in named.stderr


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz", "a.parquet"])
def test_too_many_rows_are_refused_before_any_is_read(tmp_path, monkeypatch, name):
    monkeypatch.setattr(files, "MOST_ROWS", 3)
    frame = pandas.DataFrame(AS_OBJECTS)
    frame.to_parquet(tmp_path / name) if "parquet" in name else frame.to_csv(tmp_path / name)
    with pytest.raises(BadInputError, match=r"is over 3 (lines|rows)\. Mount"):
        datasets.parse(str(tmp_path / name)).prepare(tmp_path / "out")


@pytest.mark.long
@pytest.mark.parametrize("flags", [[], ["--own-reward"]])
def test_a_million_rows_take_under_500_mb(tmp_path, flags):
    with (tmp_path / "a.csv").open("w") as file:
        file.writelines(["question,answer\n", *(f"{'What is this? ' * 15}{n},{n}\n" for n in range(1_000_000))])
    peak = "import resource, subprocess, sys; subprocess.run(sys.argv[1:]); print(resource.getrusage(-1).ru_maxrss)"
    done = run(
        sys.executable,
        "-c",
        peak,
        sys.executable,
        "-m",
        "rlbake",
        "build",
        "--dry-run",
        *flags,
        "--dataset",
        tmp_path / "a.csv",
        timeout=900,
    )
    print(kilobytes := int(done.stdout.split()[-1]))
    assert "Converted 900,000 of 1,000,000 rows" in done.stderr
    assert kilobytes < 500_000


@pytest.mark.parametrize(
    ("cell", "answer"),
    [
        ("The answer is B", "B"),
        ("x^2.", "x^2"),
        (r"\$18.90", "18.90"),
        ("2e+1", "2e+1"),
        ("**18**", "18"),
        ("2xy", "2xy"),
    ],
)
def test_among_text_a_right_answer_earns_the_reward(tmp_path, cell, answer):
    rows, _said = baked(tmp_path, "a.csv", table([ROWS[0], ("Q", cell), ("Q", "x+1")]))
    assert earns(rows[0], answer)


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


@pytest.mark.parametrize("odd", [{}, [1, "a"], {"a": [{"b": 1}, {"b": "x"}]}])
def test_a_value_that_parquet_cannot_hold_becomes_json(tmp_path, odd):
    rows, _said = baked(tmp_path, "a.jsonl", lines(*[{"prompt": "Q", "odd": odd}] * 2), "mine")
    assert json.loads(rows[0]["extra_info"]["odd"]) == odd


@pytest.mark.parametrize("extra", ["all.parquet", "metadata.json", "evaluation.jsonl"])
def test_only_a_hub_sets_training_files_are_trained_on(tmp_path, extra):
    held = {"sums_training.jsonl": lines(*AS_OBJECTS).encode(), "sums_test.jsonl": lines(*AS_OBJECTS[:2]).encode()}
    with hub.serving({**held, extra: b"{}"}, tmp_path) as server:
        done = rlbake("build", "--dry-run", "--dataset", "me/sums", env=server.env)
    assert "4 rows to train on and 2 to test on" in done.stderr
    assert f"not used: {extra}" in done.stderr
