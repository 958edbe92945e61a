import io
import json
import sys

import pandas
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlbake.errors import BadInputError
from rlbake.image.extras import datasets
from rltrain.data import files
from support import hub
from support.programs import rlbake, run
from support.tables import AS_OBJECTS, lines, table

PROBLEMS = [{"question": f"Zoë, what is {n} + {n}?", "answer": f"Add.\n#### {2 * n}"} for n in range(40)]


def parquet(rows):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), buffer := io.BytesIO())
    return buffer.getvalue()


def as_csv(rows, separator=","):
    return table([(" Question", "ANSWER "), *(row.values() for row in rows)], separator)


def splits(folder, name, content):
    (folder / name).write_bytes(content)
    dataset = datasets.parse(str(folder / name)).prepare(folder / "out")
    return [pyarrow.parquet.read_table(dataset.folder / f"{split}.parquet").to_pylist() for split in ("train", "test")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.parquet", parquet(PROBLEMS)),
        ("a.JSONL", "\r\n\r\n".join(map(json.dumps, PROBLEMS)).encode("utf-8-sig")),
        ("a.json", json.dumps(PROBLEMS, indent=1).encode()),
        ("a.csv", (as_csv(PROBLEMS) + ",\r\n").encode("utf-8-sig")),
        ("a.csv", as_csv(PROBLEMS, ";").encode()),
        ("a.tsv", as_csv(PROBLEMS, "\t").encode("utf-16")),
        ("a.csv", as_csv(PROBLEMS).encode("utf-16-le")),
        ("a.csv", as_csv(PROBLEMS).encode("cp1252")),
    ],
    ids=range(8),
)
def test_every_format_gives_the_same_rows_with_some_held_out(tmp_path, name, content):
    train, test = splits(tmp_path, name, content)
    assert len(train) == 38
    assert len(test) == 2
    assert sorted(int(row["reward_model"]["ground_truth"]) for row in train + test) == list(range(0, 80, 2))
    assert {(row["data_source"], row["prompt"][0]["content"][:3]) for row in train} == {("openai/gsm8k", "Zoë")}


@given(st.lists(st.text(st.sampled_from("a,;\t\"'\n\\é"), min_size=1).map(lambda text: f"q{text}q"), min_size=1))
def test_any_text_in_a_csv_file_stays_itself(tmp_path_factory, questions):
    path = tmp_path_factory.mktemp("csv") / "a.csv"
    path.write_bytes(as_csv([{"question": question, "answer": "1"} for question in questions]).encode())
    assert [record.first_of("question") for record in files.read(path)] == questions


def test_answers_that_are_not_all_numbers_get_the_reward_for_boxes(tmp_path):
    answers = {r"So $\boxed{1}$, no, $\boxed{\frac{1}{2}}$.": r"\frac{1}{2}", "Paris": "Paris", r"$\boxed 7$": "7"}
    answers |= {"1,200": "1200", "0,125": "0,125"}
    train, test = splits(tmp_path, "a.parquet", parquet([{"problem": "Q", "solution": text} for text in answers]))
    assert {row["extra_info"]["answer"]: row["reward_model"]["ground_truth"] for row in train + test} == answers
    assert train[0]["data_source"] == "DigitalLearningGmbH/MATH-lighteval"


def test_rows_in_verls_own_format_are_kept(tmp_path):
    row = {"data_source": "mine", "prompt": [{"role": "user", "content": "Q"}], "reward_model": {"ground_truth": "A"}}
    assert splits(tmp_path, "a.parquet", parquet([row, row])) == [[row], [row]]


def test_a_folder_keeps_its_own_splits(tmp_path):
    (folder := tmp_path / "my data").mkdir()
    (folder / "Train.csv").write_text(as_csv(PROBLEMS[:3]))
    (folder / "test.parquet").write_bytes(parquet(PROBLEMS[:5]))
    dataset = datasets.parse(str(folder)).prepare(tmp_path / "out")
    rows = [pyarrow.parquet.read_metadata(dataset.folder / f"{split}.parquet").num_rows for split in ("train", "test")]
    assert dataset.path == "/data/my-data"
    assert rows == [3, 5]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.csv", b"", "is empty"),
        ("a.csv", b"question,answer\nQ,1\n", "only one problem"),
        ("a.csv", b"question,answer\nQ,1\nQ, or not,2\n", "line 3 has more cells"),
        ("a.csv", b"question,answer\nQ,1\nQ,\n", 'line 3 needs a "question" and an "answer"'),
        ("a.csv", b"question,answer\nQ,1\ncaf\x81,2\n", "not text in UTF-8"),
        ("a.jsonl", b'{"question": "Q", "answer": 1}\n{"question": "Q", "answer": "a\\nb"}', "line 2: the answer"),
        ("a.jsonl", b'{"question": "Q", "answer": 1}\n7', "line 2 needs"),
        ("a.csv", b'question,answer\n"Q,1\nQ,2\n"Q",3', "stray quote"),
        ("a.csv", b"text,label\nQ,1\nQ,2", "It has text, label"),
        ("a.csv", b"question,answer\nQ,1\nQ,Two plus two is 4.", "line 3: the answer"),
        ("a.jsonl", b'{"question": "Q", "answer": 1}\n{"question": "Q", "answer": NaN}', "line 2 needs"),
        ("a.jsonl", b'{"prompt": [1], "reward_model": 1}\n' * 2, "needs prompt, data_source"),
        ("a.parquet", parquet(PROBLEMS)[:-9], "is truncated"),
    ],
    ids=range(13),
)
def test_a_bad_file_is_named_with_its_line(tmp_path, name, content, words):
    with pytest.raises(BadInputError, match=words):
        splits(tmp_path, name, content)


def test_a_file_past_the_limit_is_not_read(tmp_path):
    with (tmp_path / "a.csv").open("wb") as file:
        file.truncate(files.LARGEST_FILE + 1)
    with pytest.raises(BadInputError, match="over 1 GB"):
        datasets.parse(str(tmp_path / "a.csv")).prepare(tmp_path / "out")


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
    ("name", "folder", "rows"),
    [("GSM8K", "main", PROBLEMS), ("math", "data", [{"problem": "Q", "solution": r"\boxed{x}", "level": "1"}] * 40)],
)
def test_a_public_data_set_is_pinned_to_its_commit(tmp_path, name, folder, rows):
    held = {f"{folder}/{split}-00000-of-00001.parquet": parquet(rows) for split in ("train", "test")}
    with hub.serving({**held, "socratic/train-0.parquet": b""}, tmp_path) as server:
        done = rlbake("build", "--dry-run", "--dataset", name, env=server.env)
    assert f'rlbake.dataset.{name.lower()}="{hub.COMMIT}"' in done.stdout
    assert "40 rows to train on and 40 to test on" in done.stderr
    unreachable = rlbake("build", "--dry-run", "--dataset", name, env=server.env)
    assert unreachable.returncode == 1
    assert "local files" in unreachable.stderr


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


@pytest.mark.parametrize("extra", ["all.parquet", "metadata.json", "evaluation.jsonl"])
def test_only_a_hub_sets_training_files_are_trained_on(tmp_path, extra):
    held = {"sums_training.jsonl": lines(*AS_OBJECTS).encode(), "sums_test.jsonl": lines(*AS_OBJECTS[:2]).encode()}
    with hub.serving({**held, extra: b"{}"}, tmp_path) as server:
        done = rlbake("build", "--dry-run", "--dataset", "me/sums", env=server.env)
    assert "4 rows to train on and 2 to test on" in done.stderr
    assert f"not used: {extra}" in done.stderr


@pytest.mark.parametrize("text", ["Combien coûte un café ?", "x² ≤ π√2 ÷ 3 ± ½", "数学问题", "Сколько будет?", "🙂"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_text_in_any_script_is_decoded_unchanged(tmp_path, text, encoding):
    (tmp_path / "a.csv").write_text(f"question,answer\n{text},1\n", encoding)
    assert files.read(tmp_path / "a.csv")[0].first_of("question") == text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-8"])
def test_a_short_file_with_one_symbol_is_decoded_unchanged(tmp_path, encoding):
    (tmp_path / "a.csv").write_text("question,answer\nFind √16.,4\nWhat is 1+1?,2\n", encoding)
    assert files.read(tmp_path / "a.csv")[0].first_of("question") == "Find √16."
