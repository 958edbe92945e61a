import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlboot.specs.report import Step
from rlboot.trainers.verl import Verl
from rlboot.util.lines import LONGEST_LINE, LineBlocks

PREFIX = "\x1b[36m(TaskRunnerV1 pid=120, ip=192.0.2.3)\x1b[0m "


@pytest.mark.parametrize(
    ("line", "steps"),
    [
        (PREFIX + "step:12 - actor/entropy:0.4 - critic/score/mean:0.8125 - critic/score/max:1.0", [Step(12, 0.8125)]),
        ("step:3 - critic/score/mean:np.float64(-1.5e-05) - training/global_step:4", [Step(3, -1.5e-05)]),
        ("step:4 - critic/score/mean:nan", [Step(4, None)]),
        (PREFIX + "step:0 - val-core/openai/gsm8k/acc/mean@1:0.3", []),
        ("the model says critic/score/mean:1.0", []),
    ],
)
def test_rewards_are_read_from_step_lines(line, steps):
    assert Verl().steps_in(f"before\n{line}\nafter\n".encode()) == steps


@given(st.lists(st.integers(0, 200)))
def test_it_does_not_matter_where_the_output_is_cut(cuts):
    output = f"10%\r{PREFIX}step:1 - critic/score/mean:0.25\r\n\n{PREFIX}step:2 - critic/score/mean:0.5".encode()
    lines, edges = LineBlocks(), [0, *sorted(cuts), len(output)]
    blocks = [lines.feed(output[start:end]) for start, end in zip(edges, edges[1:], strict=False)]  # noqa: RUF007
    assert [step for block in [*blocks, lines.finish()] for step in Verl().steps_in(block)] == [
        Step(1, 0.25),
        Step(2, 0.5),
    ]


def test_an_endless_line_comes_out_in_bounded_pieces_with_no_phrase_cut():
    lines = LineBlocks()
    blocks = [lines.feed(chunk) for chunk in [b"x" * LONGEST_LINE + b"out of", b" memory" + b"x" * LONGEST_LINE]]
    assert max(map(len, blocks)) < 2 * LONGEST_LINE
    assert b"out of memory" in blocks[1]


@pytest.mark.parametrize(
    ("command", "script", "starts"),
    [
        (["/usr/bin/env", "bash", "/opt/rlbake/bin/grpo.sh"], "", True),
        (["python3", "-m", "verl.trainer.main_ppo", "a=1"], "", True),
        (["bash", "mine.sh"], "set -e\npython3 -m verl.trainer.main_ppo \\\n  a=1\n", True),
        (["bash", "mine.sh"], "# python3 -m verl.trainer.main_ppo\necho\n", False),
        (["python3", "-m", "verl.trainer.main_ppo", "--cfg", "job"], "", False),
        (["python3", "-c", "import verl.trainer.main_ppo"], "", False),
        (["bash", "-euo", "pipefail", "mine.sh"], "python3 -u -m verl.trainer.main_ppo", True),
        (["bash", "-c", "grpo.sh"], "", True),
        (["sh", "-ec", "cd x && A='b c' nohup timeout 2h grpo.sh a=1 | tee log"], "", True),
        (["bash", "mine.sh"], "if true; then ppo.sh; fi", True),
        (["bash", "-c", "source ./mine.sh"], "bash mine.sh\nexec /opt/rlbake/bin/grpo.sh", True),
        (["bash", "mine.sh"], "ray job submit --no-wait \\\n -- python3 -m verl.trainer.main_ppo", True),
        (["bash", "-c", "cat grpo.sh; echo 'python3 -m verl.trainer.main_ppo'"], "", False),
        (["bash", "-c", "grpo.sh --help"], "", False),
        (["cat", "/opt/rlbake/bin/grpo.sh"], "", False),
        (["grep", "verl", "mine.sh"], "python3 -m verl.trainer.main_ppo", False),
    ],
)
def test_only_a_command_that_surely_trains_counts_as_the_trainer(tmp_path, monkeypatch, command, script, starts):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.sh").write_text(script)
    assert Verl().is_started_by(command) is starts
