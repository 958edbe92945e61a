import time
from pathlib import Path

from rlboot.results import left_files


def write(folder, sizes):
    for name, size in sizes.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"x" * size)


def test_only_what_the_job_wrote_and_nothing_else_keeps_is_found(tmp_path):
    write(tmp_path, {"train.py": 1, "notes.txt": 1})
    time.sleep(0.05)  # a file's clock is coarse
    since = time.time()
    time.sleep(0.05)
    write(tmp_path, {"notes.txt": 2, "rollouts/1.jsonl": 3, "empty.log": 0})
    write(tmp_path, dict.fromkeys([".netrc", "a/__pycache__/b.pyc", "env/pyvenv.cfg", "env/c.py", "saves/d.pt"], 1))
    (tmp_path / "link").symlink_to(tmp_path / "rollouts")
    found = left_files.written_since(since, tmp_path, {tmp_path / "saves"})
    assert found == {Path("notes.txt"): 2, Path("rollouts/1.jsonl"): 3}


def test_the_smallest_are_kept_up_to_the_size_and_the_rest_are_named(tmp_path):
    write(source := tmp_path / "code", sizes := {"big.pt": 900, "logs/train.log": 50, "middle": 60, "small": 1})
    files = {Path(name): size for name, size in (sizes | {"gone": 2}).items()}
    assert left_files.keep(files, source, tmp_path / "out", 100) == [Path("big.pt"), Path("middle"), Path("gone")]
    assert (tmp_path / "out/logs/train.log").read_bytes() == b"x" * 50
    assert (tmp_path / "out/not-kept.txt").read_text() == "900\tbig.pt\n2\tgone\n60\tmiddle\n"


def test_a_file_that_holds_a_secret_is_only_named(tmp_path, monkeypatch):
    monkeypatch.setenv("JUDGE_API_KEY", key := "q8Zr2LkP0x7Vb3Nm5Tt1")
    (tmp_path / "judge.yaml").write_text(f"api_key: {key}")
    assert left_files.keep({Path("judge.yaml"): 29}, tmp_path, tmp_path / "out", 100) == [Path("judge.yaml")]
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["not-kept.txt"]
