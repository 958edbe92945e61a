"""The docs' commands that need no Docker. tests/containers/test_guides.py has the rest."""

import io
import re
import shutil

import pyarrow
import pyarrow.parquet
import pytest

from support import guides, hub
from support.programs import ROOT, run


def test_every_command_in_the_docs_has_a_test_that_runs_it_or_a_reason_why_not():
    assert [shown for shown in guides.SHOWN if not guides.runner_of(*shown)] == []
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    runners = [runner for runner in guides.RUNNERS.values() if not runner.startswith("nobody")]
    assert [runner for runner in runners if f'shown_for("{runner}")' not in tests] == []


@pytest.mark.parametrize("command", guides.shown_for("as it is"))
def test_a_command_that_needs_nothing(command, tmp_path):
    for folder in ("src", "images", "templates"):  # `render` writes beside its own code
        shutil.copytree(ROOT / folder, tmp_path / folder)
    guides.follow(command, tmp_path, {"PYTHONPATH": str(tmp_path / "src")})
    assert run("diff", "-r", ROOT / "images", tmp_path / "images").stdout == ""


@pytest.mark.parametrize("command", guides.shown_for("dry run"))
def test_a_command_that_needs_a_cloud_or_a_large_model_works_as_a_dry_run(command, tmp_path):
    rows = pyarrow.Table.from_pylist([{"question": "One and one?", "answer": "#### 2"}])
    pyarrow.parquet.write_table(rows, table := io.BytesIO())
    files = {"config.json": b"{}", "model.safetensors": b"weights"}
    files |= {f"main/{split}-00000-of-00001.parquet": table.getvalue() for split in ("train", "test")}
    dry = re.sub(r'ARGS="|rlbake build |rlbake submit \w+ ', r"\g<0>--dry-run ", command, count=1)
    with hub.serving(files, tmp_path / "hf") as server:
        done = guides.follow(dry, tmp_path, server.env | {"HF_TOKEN": "fake"})
    assert (command.split()[-1] if " submit " in command else "ENTRYPOINT") in done.stdout


def test_make_keeps_rlbakes_messages_out_of_its_stdout(tmp_path):
    done = guides.follow('make smoke TARGET=cuda ARGS="--json"', tmp_path, code=2)
    assert done.stdout == ""
    assert "its daemon does not answer" in done.stderr
