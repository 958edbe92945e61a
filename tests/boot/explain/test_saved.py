"""The explain command, and the forms in which logs are saved."""

import bz2
import gzip
import io
import json
import lzma
import random
import sys
import tarfile
import zipfile

import pytest

from rlboot.explain.logfile import explain_file
from support.logs import ACTOR, LINES, MISTAKE, MY_FRAME, OOM, STEP, TRACEBACK, log
from support.programs import rlbake, rlboot, run


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize(
    "pack",
    [
        bytes,
        gzip.compress,
        lambda data: gzip.compress(data[:100]) + gzip.compress(data[100:]),
        lambda data: gzip.compress(data)[:-8],
    ],
    ids=["plain", "gzip", "joined", "truncated"],
)
def test_a_log_is_read_however_it_was_saved(tmp_path, encoding, pack):
    text = log("é step\n" * 100_000, OOM, prefix=ACTOR).replace("\n", "\r\n").rstrip()
    (tmp_path / "log").write_bytes(pack(text.encode(encoding)))
    assert explain_file(str(tmp_path / "log")).evidence.endswith(OOM)


@pytest.mark.parametrize("start", [b"\0" * 5, b"\0" * 300_000, b"\xe9t\xe9\n"], ids=["zeros", "many zeros", "latin-1"])
def test_a_log_that_starts_with_junk_is_read_as_utf_8(tmp_path, start):
    (tmp_path / "log").write_bytes(start + log("starting", OOM).encode())
    assert explain_file(str(tmp_path / "log")).evidence == OOM


def zipped(data):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("weights.bin", random.Random(0).randbytes(9000))
        archive.writestr("logs/0.log", data)
    return packed.getvalue()


def tarred(data):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        member = tarfile.TarInfo("0.log")
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def explained(folder, content):
    (folder / "log").write_bytes(content if isinstance(content, bytes) else content.encode())
    return explain_file(str(folder / "log"))


@pytest.mark.parametrize("pack", [bz2.compress, lzma.compress, zipped, tarred, lambda data: zipped(tarred(data))])
def test_an_archive_is_opened(tmp_path, pack):
    assert explained(tmp_path, pack(log("starting", OOM).encode())).evidence == OOM


EXPORTS = {
    "cloudwatch": lambda lines: {"events": [{"timestamp": at, "message": line} for at, line in enumerate(lines)]},
    "insights": lambda lines: {"results": [[{"field": "@message", "value": line}] for line in lines]},
    "newest first": lambda lines: [{"textPayload": line, "timestamp": str(at)} for at, line in enumerate(lines)][::-1],
}


@pytest.mark.parametrize("indent", [None, 4])
@pytest.mark.parametrize("export", EXPORTS)
def test_a_platforms_json_reads_as_its_text(tmp_path, export, indent):
    lines = [LINES["missing-module"], STEP, *['é "noise"'] * 9000, *TRACEBACK, MISTAKE]
    assert explained(tmp_path, json.dumps(EXPORTS[export](lines), indent=indent)).evidence == f"{MY_FRAME}\n{MISTAKE}"


def test_text_among_json_lines_is_read(tmp_path):
    assert explained(tmp_path, log('{"message": "starting"}', f"[rank0]: {OOM}")).cause == "gpu-oom"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (gzip.compress(b"\n"), "is empty"),
        (random.Random(1).randbytes(5000), "is not text"),
        (zipped(b"text")[:-30], "is not text"),
    ],
    ids=["empty", "empty when unpacked", "binary", "half a zip"],
)
def test_a_file_that_could_not_be_read_is_not_called_free_of_errors(tmp_path, content, words):
    assert words in explained(tmp_path, content).summary


def test_a_100_mb_line_is_read_in_bounded_memory():
    writer = f"import sys; [sys.stdout.write('x' * 10**6 + {OOM!r} * (n == 50)) for n in range(100)]"
    done = run("sh", "-c", '"$0" -c "$1" | (ulimit -d 80000; "$0" -m rlboot explain - --json)', sys.executable, writer)
    assert json.loads(done.stdout)["cause"] == "gpu-oom"
    assert len(done.stdout) < 2000


NEEDS_THE_HOST = pytest.mark.skipif(sys.version_info < (3, 11), reason="rlbake needs Python 3.11")


@pytest.mark.parametrize("program", [rlboot, pytest.param(rlbake, marks=NEEDS_THE_HOST)])
def test_both_commands_explain_and_exit_0_either_way(program):
    failed, healthy = (program("explain", "-", "--json", input=text) for text in (OOM, "all is well"))
    assert failed.returncode == 0
    assert healthy.returncode == 0
    assert json.loads(failed.stdout).items() >= {"cause": "gpu-oom", "evidence": OOM}.items()
    assert json.loads(healthy.stdout)["cause"] is None
    assert "unknown" in program("explain", "-", input="").stdout
    assert program("explain", "/nowhere").returncode == 64


def test_a_trl_job_outlives_an_early_error_and_its_own_are_known(tmp_path):
    def cause(*lines):
        (tmp_path / "log").write_text("\n".join(lines))
        return json.loads(rlboot("explain", "--json", tmp_path / "log").stdout)["cause"]

    early, step = LINES["hub-access"], "{'loss': '0.1', 'reward': '0.2', 'reward_std': '0.1', 'epoch': '0.1'}"
    assert cause(early) == "hub-access"
    assert cause(early, step) is None
    assert (
        cause("[rank0]: ValueError: generation_batch_size (6) must be divisible by num_generations (8).")
        == "batch-arithmetic"
    )
