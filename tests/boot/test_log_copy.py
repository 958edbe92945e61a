"""RLBOOT_LOG_DIR."""

import os

import pytest

from rlboot.util import log_copy


def test_each_node_appends_all_its_output_to_its_own_file(nodes, tmp_path):
    (logs := tmp_path / "logs").mkdir()
    (logs / "node-0.log").write_text("earlier\n")
    both = [nodes.start("echo out; echo err >&2; sleep 0.5", rank, 2, RLBOOT_LOG_DIR="logs") for rank in range(2)]
    assert [node.exit_code for node in both] == [0, 0]
    assert (logs / "node-0.log").read_text() == f"earlier\n{both[0].log}"
    assert (logs / "node-1.log").read_text() == both[1].log


def test_a_bad_setting_is_in_the_file_too(nodes, tmp_path):
    assert nodes.start("true", RLBOOT_LOG_DIR="new/logs", RLBOOT_RESTARTS="many").exit_code == 64
    assert "RLBOOT_RESTARTS is 'many'" in (tmp_path / "new/logs/node-0.log").read_text()


@pytest.mark.parametrize(
    ("spoil", "words"),
    [(os.mkdir, "Is a directory"), (lambda path: path.symlink_to("/dev/full"), "No space"), (os.mkfifo, "too slow")],
)
def test_a_broken_full_or_hanging_disk_costs_only_the_copy(nodes, tmp_path, spoil, words):
    (tmp_path / "logs").mkdir()
    spoil(tmp_path / "logs/node-0.log")
    lines = 40_000 if spoil is os.mkfifo else 1
    head = nodes.start(f"yes $(printf %01000d 0) | head -n {lines}", RLBOOT_LOG_DIR="logs")
    assert head.exit_code == 0
    warning, verdict = head.log.splitlines()[-2:]
    (tmp_path / "node-0.log").write_text("")  # or it would all be printed
    assert words in warning
    assert verdict.startswith("rlboot: succeeded")


def test_two_streams_never_share_a_line(tmp_path):
    copy = log_copy.LogCopy(tmp_path / "log")
    for data, source in ((b"a", "stdout"), (b"b", "stdout"), (b"error\n", "stderr"), (b"c\n", "stdout")):
        copy.write(data, source)
    copy.flush(10)
    assert copy.path.read_text() == "ab\nerror\nc\n"
