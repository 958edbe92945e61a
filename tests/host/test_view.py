"""From a job's log to what the views show."""

import io
import json
import os
import pty
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from rlbake import view
from rlbake.cli import cli, following
from rlbake.cluster.summary import summarise
from rlbake.errors import BadInputError
from rlbake.schedulers.base import Handle
from rlbake.view import Detail
from rlbake.view.panel import panel
from rlbake.view.plain import PlainView
from rlbake.view.state import JobState
from support.programs import RLBAKE, rlbake

ACTOR = "\x1b[36m(TaskRunner pid=7, ip=10.0.0.1)\x1b[0m "
RETRY = "rlboot: attempt 1 of 2 failed: Node 1 was lost. Trying again."


def hello(rank, nodes=2):
    return f"rlboot: node {rank} (host) of {nodes}, {'worker' if rank else 'head'}, on the manual platform"


def phases(*names):
    return [f"rlboot: phase: {name}" for name in names]


def step(number, total=100):
    return f"rlboot: step {number} of {total}, reward 0.5"


def verls_step(number):
    return f"{ACTOR}step:{number} - critic/score/mean:0.5 - timing_s/step:90.0 - perf/throughput:1"


def on(node, *lines):
    return [(node, line) for line in lines]


def told(lines, exit_code=None, *, is_quiet=True):
    shown = PlainView(stream := io.StringIO(), is_quiet=is_quiet)
    for node, line in lines:
        shown.read(node, line)
    if exit_code is not None:
        shown.conclude(exit_code, "in logs/")
    return stream.getvalue().splitlines()


class Watched(JobState):
    def __init__(self, *lines):
        super().__init__(lambda: self.time)
        self.time = 0
        self.hear(*lines)

    def hear(self, *lines, node="node-0", after=0):
        self.time += after
        for line in lines:
            self.read(node, line)

    def frame(self, width=80, height=24):
        return panel(self, width, height).plain.split("\n")


@pytest.mark.parametrize("names", [("node-0", "node-1"), ("", "")], ids=["a log each", "one log"])
def test_what_every_node_says_is_told_once(names):
    said = [*phases("gather", "ray"), "rlboot: shm: warning: it is small.", "noise"]
    head = on(names[0], hello(0), *said, *phases("job"), verls_step(1), step(1))
    assert told(head + on(names[1], hello(1), *said)) == [
        *("phase: gather", "phase: ray", "shm: warning: it is small.", "phase: job"),
        "step 1 of 100, reward 0.5",
    ]


def test_a_warning_from_an_actor_keeps_its_fix_and_is_not_repeated():
    warning, fix = f"{ACTOR}rlboot: warning: nan-gradients: At step 3.", f"{ACTOR}rlboot:     Lower the rate."
    lines = on("node-0", warning, "noise", fix, f"{warning} [repeated 3x across cluster]", fix)
    assert told(lines) == ["warning: nan-gradients: At step 3.", "    Lower the rate."]


def test_a_flood_of_one_warning_hides_no_other():
    flood = [f"rlboot: warning: try {number} failed" for number in range(1000)]
    assert told(on("node-0", *flood, "rlboot: warning: other"))[4:] == ["warning: try 4 failed", "warning: other"]


def test_a_job_that_quotes_rlboot_is_not_taken_for_it():
    assert told(on("node-0", "+ echo 'rlboot: warning: no'", "rlboot: | rlboot: warning: no")) == []


@pytest.mark.parametrize(
    ("lines", "last"),
    [
        ([f"{ACTOR}Training Progress:   0%|   | 0/12 [00:00<?, ?it/s]", verls_step(1)], "step 1 of 12, reward 0.5"),
        ([" 25%|██   | 3/12 [00:01<00:03]\r{'reward': '0.25', 'epoch': '0.1'}"], "step 3, reward 0.25"),
    ],
    ids=["verl", "trl"],
)
def test_an_old_image_shows_the_trainers_own_steps(lines, last):
    start = "rlboot: Ray has 2 nodes and 2 GPUs. Starting the job."
    assert told(on("node-0", hello(0), start, *lines)) == ["phase: gather", "phase: job", last]


def test_a_backlog_says_nothing_of_the_pace():
    state = Watched()
    for number in range(1, 50):
        state.hear(step(number), after=2)  # as pages of a log arrive
    assert state.steps.seconds_left is None
    state.is_current = True
    state.hear(step(50), after=1)
    assert state.steps.seconds_left is None
    state.hear(step(51), after=60)
    assert state.steps.seconds_left == 49 * 60


def test_verls_own_timing_serves_until_steps_have_been_timed():
    state = Watched(*phases("job"), verls_step(1), step(1))
    assert state.steps.seconds_left == 99 * 90
    state.is_current = True
    for number in (2, 3, 4):
        state.hear(verls_step(number), step(number), after=100)
    assert state.steps.seconds_left == 96 * 100


def test_steps_that_arrive_in_batches_give_their_mean_pace():
    state = Watched()
    state.is_current = True
    for first in (1, 11, 21):
        state.hear(*map(step, range(first, first + 10)), after=20)
    assert state.steps.seconds_left == 70 * 2


@pytest.mark.parametrize("restart", [RETRY, hello(0)], ids=["in place", "by the platform"])
def test_a_restart_forgets_the_pace_and_the_steps_that_were_lost(restart):
    state = Watched(hello(0), *phases("job"), verls_step(1), *map(step, range(1, 6)), restart)
    assert state.frame()[0] == "phase   gather, attempt 2"
    assert state.steps.seconds_left is None
    state.hear(*phases("job"), step(3))
    assert [number for number, _reward in state.steps.rewards] == [1, 2, 3]


def test_many_nodes_take_a_row_for_each_state():
    state = Watched(hello(0, 128), *phases("job"))
    for rank in range(1, 100):
        state.hear(hello(rank, 128), *phases("ray"), "rlboot: Ray is up on 10.0.0.1.", node=f"node-{rank}")
    state.hear("rlboot: waiting up to 600 s for a replacement of node 17 (host)")
    assert state.frame()[1:] == [
        "nodes   job       node-0",
        "        ready     node-1, node-2, node-3, node-4 and 94 more",
        "        lost      node-17",
        "        awaited   28 of 128",
    ]


def test_the_jobs_text_stays_text():
    state = Watched("\x1b]0;title\x07\x1b[2J[red]:smile:[/bold]\x08\x9b")
    assert state.frame()[-1] == "output  [red]:smile:[/bold]"


LINES = st.one_of(
    st.sampled_from([hello(0), hello(1), RETRY, verls_step(2), *phases("job", "new"), "rlboot: lost (exit 70): x"]),
    st.builds("rlboot: step {} of {}, reward {:.3g}".format, st.integers(0, 9), st.integers(0, 9), st.floats()),
    st.text().map("rlboot: {}".format),
    st.text(),
)


@given(
    st.lists(st.tuples(st.sampled_from(["", "node-0"]), LINES), max_size=12), st.integers(2, 100), st.integers(2, 30)
)
def test_any_log_fits_any_terminal(lines, width, height):
    state = Watched()
    state.is_current = True
    for node, text in lines:
        state.hear(*text.splitlines(), node=node, after=1)
    rows = state.frame(width, height)
    assert len(rows) < height
    assert max(map(cell_len, rows)) < width


def test_the_output_of_a_job_that_is_no_trainer_is_left_unless_quiet():
    lines = on("node-0", "hi", "rlboot: succeeded (exit 0): The job finished.")
    assert told(lines, 0, is_quiet=False) == ["node-0 | hi"]
    assert told(lines, 0) == []


def test_output_that_is_cut_says_so():
    left = told(on("node-0", *map(str, range(100))), 0, is_quiet=False)
    assert left[:2] == ["The last 30 of the job's 100 lines:", "node-0 | 70"]
    assert left[-1] == "The whole log is in logs/"


@pytest.mark.parametrize("names", [("node-0", "node-1"), ("", "")], ids=["a log each", "one log"])
def test_a_failure_shows_its_evidence_once_and_where_the_logs_are(names):
    ending = ["noise", "rlboot: | KeyError: 'x'", "rlboot: failed (exit 1): The job failed."]
    assert told(on(names[0], *ending) + on(names[1], *ending), 1) == ["| KeyError: 'x'", "The whole log is in logs/"]


def test_a_failure_with_no_verdict_shows_the_last_lines_even_if_quiet():
    assert told(on("node-0", "exec format error"), 1)[0] == "node-0 | exec format error"


@pytest.mark.parametrize("message", ["The job failed.", "The job finished. Warning: Step 3 had NaN."])
def test_the_summary_says_a_warning_once(tmp_path, message):
    warnings = [{"id": "nan-gradients", "message": "Step 3 had NaN."}]
    report = {"outcome": "ended", "message": message, "fix": "", "warnings": warnings}
    (tmp_path / "report.json").write_text(json.dumps(report))
    assert summarise(tmp_path, 1).plain.count("Step 3 had NaN.") == 1


def detail_of(file, *flags):
    Path("rlbake.toml").write_text(f"[run]\n{file}")
    with cli.make_context("rlbake", ["run"]) as root:
        context = cli.commands["run"].make_context("run", ["slim", *flags], root)
        with context:
            return following.detail(quiet=context.params["quiet"], verbose=context.params["verbose"])


def test_a_flag_wins_over_the_other_one_in_the_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert detail_of("quiet = true") is Detail.QUIET
    assert detail_of("quiet = true", "--verbose") is Detail.VERBOSE
    assert detail_of("verbose = true", "--quiet") is Detail.QUIET
    with pytest.raises(BadInputError, match="sets both"):
        detail_of("verbose = true\nquiet = true")
    with pytest.raises(BadInputError, match="contradict"):
        detail_of("", "--quiet", "--verbose")


@pytest.mark.parametrize("piped", ["stdout", "stderr"])
def test_there_is_no_view_if_either_stream_is_piped(monkeypatch, piped):
    for name in ("stdout", "stderr"):
        monkeypatch.setattr(f"sys.{name}", stream := io.StringIO())
        stream.isatty = lambda name=name: name != piped
    assert view.choose(Detail.USUAL, io.StringIO()) is None


@pytest.fixture
def ended_job(tmp_path):
    verdict = ["rlboot: | KeyError: 'x'", "rlboot: failed (exit 3): It has 1 problem.", "rlboot: Here it is."]
    lines = [hello(0), *phases("job"), "noise", step(1), "rlboot: warning: [red]odd", step(2), *verdict]
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/node-0.log").write_text("".join(f"{line}\n" for line in lines))
    (tmp_path / ".job-1").write_text(json.dumps({"exit_code": 3, "reason": "The scheduler's."}))
    return str(Handle("local", ("1", *tmp_path.parts[1:])))


def test_quiet_logs_end_with_rlboots_whole_verdict(ended_job):
    done = rlbake("logs", ended_job, "--quiet")
    assert done.stdout.splitlines()[2:4] == ["step 1 of 100, reward 0.5", "warning: [red]odd"]
    assert done.stderr == "rlbake: failed (exit 3): It has 1 problem.\nHere it is.\n"


def test_on_a_terminal_following_shows_the_view_and_not_the_log(ended_job):
    terminal, inside = pty.openpty()
    command, screen = [*RLBAKE, "logs", ended_job, "--follow"], b""
    env = {**os.environ, "TERM": "xterm", "NO_COLOR": "1", "COLUMNS": "80", "LINES": "24"}
    with subprocess.Popen(command, stdout=inside, stderr=inside, env=env), os.fdopen(terminal, "rb", 0) as reader:
        os.close(inside)
        with suppress(OSError):  # Linux's way to say that the other end has closed
            while chunk := reader.read(4096):
                screen += chunk
    after_the_panel = screen.decode().rpartition("\x1b[?25h")[2]  # which shows the cursor again
    assert b"warning: [red]odd" in screen
    assert b"noise" not in screen
    assert "0.5 at step 2" in after_the_panel
    assert "| KeyError: 'x'" in after_the_panel
