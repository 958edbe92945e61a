import codecs
import html
import json
import re
import shlex

import pytest

from rlbake.errors import BadInputError
from rlbake.report import curves, digest, page, plots, runs, timing
from rlboot.specs.report import Report
from rlboot.specs.verdict import Verdict
from support import guides, run_folders
from support.programs import rlbake
from support.run_folders import MARKUP

SUCCESS = Verdict("succeeded", 0, "The job finished.")
# As the release before metrics.jsonl wrote it.
OLD = {
    "schema": 1,
    "outcome": "succeeded",
    "exit_code": 0,
    "message": "The job finished.",
    "fix": "",
    "cause": None,
    "evidence": "",
    "platform": "manual",
    "nodes": 2,
    "rehearsal": True,
    "members": [{"rank": 0}],
    "model": None,
    "phases": {"job": 151.0},
    "swallowed_errors": 0,
    "metrics": [{"step": 1, "reward": 0.04}, {"step": 2, "reward": None}, {"step": 3, "reward": 0.9}],
}


@pytest.fixture
def load(tmp_path):
    return lambda **content: runs.load([run_folders.write(tmp_path / "run", **content)])[0]


def shown(*folders):
    done = rlbake("report", *folders)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_both_views_have_every_part(tmp_path):
    folder = run_folders.full(tmp_path / "run")
    page.write(runs.load([folder]), file := tmp_path / "new/report.html")
    wanted = [
        *("failed (exit 1)", "Mend it.", "OutOfMemoryError", "nan-gradients", "0.1 at step 1, 0.4 at step 4"),
        *("Reward", "Validation", "KL", "Entropy", "Response length", "Gradient norm", "NaN or infinite at 1 step"),
        *("gather", "generation", "75%", "node-lost", "Say 42", "score 0.5"),
    ]
    for view in (shown(folder), file.read_text()):
        assert [words for words in wanted if words not in view] == []


def test_a_terminal_gets_markup_as_text_and_no_control_codes(tmp_path):
    text = shown(
        run_folders.full(tmp_path / "a\x1b[2J", f"{MARKUP}\x1b[2J\x9b\r\ud800"), run_folders.full(tmp_path / "b")
    )
    assert rf"answer  {MARKUP}\x1b[2J\x9b\r\ud800" in text
    assert not re.search("[\x1b\x9b\r]", text)


def test_a_terminal_without_unicode_gets_the_rest(tmp_path):
    done = rlbake("report", run_folders.full(tmp_path / "run", "4二"), env={"PYTHONIOENCODING": "ascii"})
    assert "answer  4?" in done.stdout


def test_a_page_gets_markup_as_text(tmp_path):
    folder = run_folders.full(tmp_path / "<img \udcff>", MARKUP + "\ud800")
    page.write(runs.load([folder]), file := tmp_path / "report.html")
    body = file.read_text()
    assert html.unescape(re.search('<pre title="answer">(.*)</pre>', body)[1]) == MARKUP + r"\ud800"
    assert not re.search("<img|</?script|href=", body)


def test_an_earlier_releases_report_with_a_bom_gives_its_rewards(tmp_path):
    (tmp_path / "report.json").write_bytes(codecs.BOM_UTF8 + json.dumps(OLD).encode())
    assert "0.04 at step 1, 0.9 at step 3; NaN or infinite at 1 step" in shown(tmp_path / "report.json")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ({"report": Report(Verdict("refused", 65, "No."))}, digest.NO_STEPS),
        ({"steps": [(1, {"reward": 0.5})]}, digest.NO_VERDICT),
        ({"steps": [(1, {"reward": None}), (2, {"reward": None})]}, "NaN or infinite at 2 steps"),
    ],
)
def test_a_run_that_left_little_says_so(content, words, tmp_path):
    folder = run_folders.write(tmp_path / "run", **content)
    page.write(runs.load([folder]), file := tmp_path / "report.html")
    assert words in shown(folder)
    assert words in file.read_text()


def test_an_odd_value_loses_no_step_and_a_truncated_line_is_counted(tmp_path):
    odd = {"nan": float("nan"), "text": "high", "list": [1], "quoted": "0.25", "huge": 10**400}
    folder = run_folders.write(tmp_path / "run", steps=[(1, {"reward": 0.5, **odd})])
    with (folder / "metrics.jsonl").open("a") as file:
        file.write('\n[]\n{"step": 2, "da')
    (found,) = runs.load([folder])
    assert found.series == {"reward": {1: 0.5}, "nan": {1: None}, "quoted": {1: 0.25}}
    assert found.notes[0].startswith("Skipped 2 lines of metrics.jsonl")


def test_a_steps_lines_add_up_and_the_last_try_counts(load):
    found = load(steps=[(2, {"reward": 2}), (1, {"reward": 1}), (2, {"reward": 3}), (2, {"eval_reward": 4})])
    assert [chart.lines[0].points for chart in curves.charts([found])] == [[(1, 1), (2, 3)], [(2, 4)]]


@pytest.mark.parametrize(
    ("drawn", "others"),
    [
        (["val-core/a/b/acc/mean@4", "val-core/c/acc/mean@1"], ["val-core/a/b/acc/best@4/std", "val-aux/c/x/mean@1"]),
        (["val/test_score/gsm8k"], []),
        (["train/loss", "val/loss"], []),
        (["reward", "eval_reward"], ["loss", "eval_loss", "eval_runtime", "eval_reward_std"]),
    ],
)
def test_each_trainers_main_curves_are_picked(drawn, others, load):
    found = load(steps=[(1, dict.fromkeys(others + drawn, 1))])
    assert [chart.metrics for chart in curves.charts([found])] == drawn


@pytest.mark.parametrize("step", [10, 30], ids=["validation after the step", "validation within it"])
def test_no_time_is_counted_twice(step, load):
    timers = {"step": step, "gen": 6, "update_actor": 3, "testing": 20, "generate_sequences": 5, "agent_loop/x/max": 99}
    steps = [(1, {f"timing_s/{name}": seconds for name, seconds in timers.items()}), (2, {"timing_s/step": 1})]
    (breakdown,) = timing.breakdowns(load(steps=steps))
    times = {part.name: part.time for part in breakdown.parts}
    assert times == {"generation": "3.0 s", "actor update": "1.5 s", "other": "1.0 s", "validation": "10.0 s"}


def test_a_long_curve_is_thinned_and_keeps_its_spike(load):
    (chart,) = curves.charts([load(steps=[(step, {"reward": 9 * (step == 777)}) for step in range(1000)])])
    drawn = plots.svg(chart, {"run": "blue"})
    assert drawn.count("<circle") <= 400
    assert "8" in re.findall("<text[^>]*>([^<]*)", drawn)


@pytest.mark.parametrize(
    "values", [[0], [0.1, 0.1 + 1e-17, 0.1 + 2e-17], [-5, -5], [0, 5e-324], [-1e38, 1e38]], ids=str
)
def test_a_flat_or_extreme_curve_has_all_its_points(values, load):
    (chart,) = curves.charts([load(steps=[(step, {"reward": value}) for step, value in enumerate(values)])])
    assert plots.svg(chart, {"run": "blue"}).count("<circle") == len(values)


def test_runs_of_one_name_are_told_apart_and_only_settings_that_differ_are_listed(tmp_path):
    folders = [run_folders.full(tmp_path / "a/out", lr="1e-6"), run_folders.full(tmp_path / "b/out")]
    folders.append(run_folders.write(tmp_path / "old", Report(SUCCESS, nodes=2)))
    table = digest.settings(runs.load([*folders, folders[0]]))
    assert table.header == ("setting", "a/out", "b/out", "old")
    assert table.rows == [("lr", "1e-6", "default", "unknown")]


def test_the_answers_are_the_best_and_worst_from_first_step_to_last(load):
    samples = [{"step": step, "answer": "", "score": score} for step in range(1, 6) for score in (0.5, 0, 1)]
    picked = [(each.step, each.score) for each in digest.answers(load(samples=samples), steps=3)]
    assert picked == [(1, 1), (1, 0), (3, 1), (3, 0), (5, 1), (5, 0)]


@pytest.mark.parametrize(
    ("given", "content", "words"),
    [
        ("nowhere", "", "does not exist"),
        ("run/log", "", "is a file"),
        (".", "", "Name the runs inside it"),
        ("run", '{"outcome": ', "not a valid report: Expecting value"),
        ("run", "[]", "no outcome"),
        ("run", json.dumps(OLD | {"phases": 1}), "expected dict"),
    ],
)
def test_what_is_not_a_run_is_refused(given, content, words, tmp_path):
    (tmp_path / "run").mkdir()
    for name in ("report.json", "log"):
        (tmp_path / "run" / name).write_text(content)
    with pytest.raises(BadInputError, match=words):
        runs.load([tmp_path / given])


@pytest.mark.parametrize(
    ("name", "words"),
    [(".", "Is a directory"), ("report.json/a.html", "Not a directory"), ("report.json", "JSON file")],
)
def test_a_bad_place_for_the_page_is_refused(name, words, load, tmp_path):
    with pytest.raises(BadInputError, match=words):
        page.write([load(report=Report(SUCCESS))], tmp_path / "run" / name)


@pytest.mark.parametrize("command", guides.shown_for("report"))
def test_the_guides_commands(command, tmp_path):
    arguments = shlex.split(command)[1:]
    for name in ("demo", "a", "b"):
        run_folders.full(tmp_path / "runs" / name)
    done = rlbake(*arguments, cwd=tmp_path)
    assert "Reward" in ((tmp_path / arguments[-1]).read_text() if "--html" in arguments else done.stdout)
