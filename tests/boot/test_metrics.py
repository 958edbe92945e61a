"""metrics.jsonl, from a trainer's logger or its console to the file, across resumes."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlboot.results.metrics_file import MetricsFile
from rlboot.specs.metrics import Logged, Sample
from rlboot.trainers.trl import Trl
from rlboot.trainers.verl import Verl
from rltrain.plan import Plan
from support.programs import eventually

TRAINER = """
import os, sys
from rlboot.specs.events import Checked, Logging, Saved, emit
from rlboot.specs.metrics import Logged, Sample

first, last = map(int, sys.argv[1:3])
emit(Checked(settings={"lr": "0.1", "hub_token": "hunter2hunter2"}))
emit(Logging(total_steps=9))
if first > 1:
    emit(Saved(first - 1, os.path.abspath(f"checkpoints/step-{first - 1}")))
for step in range(first, last + 1):
    if step == 2:
        emit(Saved(2, os.path.abspath("checkpoints/step-2")))
    emit(Logged.of(step, {"reward": step / 10, "run": first, "grad_norm": os.environ.get("GRADIENT", 1)}))
    print({"reward": 99, "epoch": 1, "step": step})
emit(Sample.of(last, "a prompt", "an answer", 0.5))
"""


def lines(folder, name="metrics.jsonl"):
    return [json.loads(line) for line in (folder / name).read_text().splitlines()]


def trained(step, **data):
    return Logged(step, {"reward": 0.5, **data})


def written(folder, *entries):
    file = MetricsFile(folder)
    for entry in entries:
        file.add(entry)
    return {line["step"]: line["data"] for line in lines(folder)}


@pytest.fixture
def nodes(nodes, tmp_path):
    (tmp_path / "trainer.py").write_text(TRAINER)
    return nodes


def test_a_validation_joins_its_steps_line_even_when_it_comes_late(tmp_path):
    found = written(tmp_path, Logged(0, {"val": 0}), trained(1), trained(2), trained(3), Logged(2, {"val": 1}))
    assert found == {0: {"val": 0}, 1: {"reward": 0.5}, 2: {"reward": 0.5, "val": 1}, 3: {"reward": 0.5}}


def test_steps_that_were_lost_give_way_to_those_that_are_trained_again(tmp_path):
    written(tmp_path, *(trained(step, old=1) for step in range(1, 6)))
    found = written(tmp_path, Logged(2, {"val": 1}), trained(3))
    assert found == {1: trained(1, old=1).data, 2: trained(2, old=1, val=1).data, 3: trained(3).data}


@pytest.mark.parametrize("second", [[Logged(0, {"val": 0}), trained(10)], [trained(1)], [trained(10)]])
def test_a_training_that_starts_over_sets_the_earlier_one_aside(tmp_path, second):
    written(tmp_path, trained(10), trained(20))
    MetricsFile(tmp_path).add_sample(Sample(20, "", "", 1))
    assert written(tmp_path, *second) == {each.step: each.data for each in second}
    assert [line["step"] for line in lines(tmp_path, "metrics-earlier-1.jsonl")] == [10, 20]
    assert len(lines(tmp_path, "samples-earlier-1.jsonl")) == 1


def test_an_evaluation_after_the_training_joins_its_last_step_and_replaces_nothing(tmp_path):
    found = written(tmp_path, Logged(0, {"val": 0}), trained(1, val=1), Logged(0, {"val": 2, "test": 2}))
    assert found == {0: {"val": 0}, 1: trained(1, val=1, test=2).data}


@pytest.mark.parametrize("is_there_first", [True, False])
def test_a_file_of_that_name_that_the_job_writes_itself_is_left_to_it(tmp_path, is_there_first):
    file = None if is_there_first else MetricsFile(tmp_path)
    (tmp_path / "metrics.jsonl").write_text('{"step": 1, "mine": 0.9}\n')
    (file or MetricsFile(tmp_path)).add(trained(1))
    assert lines(tmp_path) == [{"step": 1, "mine": 0.9}]
    assert lines(tmp_path, "rlboot-metrics.jsonl") == [{"step": 1, "data": {"reward": 0.5}}]


def test_the_half_line_of_a_killed_node_is_dropped(tmp_path):
    written(tmp_path, trained(1))
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 2, "da')
    assert list(written(tmp_path, trained(2))) == [1, 2]


@given(st.lists(st.tuples(st.integers(0, 6), st.booleans(), st.booleans()), min_size=1, max_size=12))
def test_in_any_order_each_step_has_one_line_and_the_last_entry_is_there(tmp_path_factory, entries):
    file = MetricsFile(folder := tmp_path_factory.mktemp("metrics"))
    for number, (step, is_training, is_a_new_job) in enumerate(entries):
        file = MetricsFile(folder) if is_a_new_job else file
        file.add(Logged(step, {"reward" if is_training else "val": number, "number": number}))
        steps = [line["step"] for line in lines(folder)]
        assert steps == sorted(set(steps))
        assert not step or lines(folder)[steps.index(step)]["data"]["number"] == number


def test_settings_are_named_and_a_flags_value_is_never_taken_for_a_name():
    plan = Plan(["-m", "main", "--token", "c2VjcmV0==", "--fp16", "--lr=1", "+a.b=[x=1]", "a.c=1", "++a.c=2"])
    assert plan.settings == {"token": "c2VjcmV0==", "fp16": "true", "lr": "1", "a.b": "[x=1]", "a.c": "2"}


def test_only_numbers_are_kept_and_json_gets_no_nan():
    values = {"a": 1, "b": "2.5", "c": float("inf"), "table": object(), "text": "hello", "none": None}
    assert Logged.of(3, values) == Logged(3, {"a": 1, "b": 2.5, "c": None})


@pytest.mark.parametrize(
    ("trainer", "line", "data"),
    [
        (
            Verl,
            "(Runner pid=1) step:4 - actor/grad_norm:nan - perf/mfu:np.float64(0.5) - turns/min:np.int32(2)",
            [None, 0.5, 2],
        ),
        (Verl, "step:4 - val-core/openai/gsm8k/acc/mean@1:0.25", [0.25]),
        (Trl, "{'reward': '0.25', 'grad_norm': 'inf', 'epoch': 1, 'step': 4}", [0.25, None, 1, 4]),
    ],
)
def test_a_console_gives_every_metric(trainer, line, data):
    (logged,) = trainer().logged_in(f"step:3 - mix the eggs\n{line}\n".encode())
    assert (logged.step, list(logged.data.values())) == (4, data)


def test_the_file_grows_while_the_job_runs_and_the_logger_outranks_the_console(nodes):
    node = nodes.start("python trainer.py 1 3 --api-key hunter3hunter3; until [ -e go ]; do sleep 0.05; done")
    eventually(lambda: (node.output / "samples.jsonl").exists(), 60)
    assert [line["data"]["reward"] for line in lines(node.output)] == [0.1, 0.2, 0.3]
    (nodes.folder / "go").touch()
    assert node.report["metrics"][-1] == {"step": 3, "reward": 0.3}
    assert "rlboot: step 3 of 9, reward 0.3" in node.log
    assert node.report["settings"]["lr"] == "0.1"
    assert node.report["command"][:2] == ["bash", "-c"]
    assert "hunter" not in json.dumps(node.report)
    assert node.report["warnings"] == []


def test_a_resumed_job_with_a_new_output_folder_goes_on_from_the_copy_beside_its_checkpoints(nodes, tmp_path):
    assert nodes.start("python trainer.py 1 4; exit 3").exit_code == 3
    resumed = nodes.start("python trainer.py 3 5", RLBOOT_OUTPUT=str(tmp_path / "second"))
    assert resumed.exit_code == 0
    assert [line["data"]["run"] for line in lines(resumed.output)] == [1, 1, 3, 3, 3]
    assert {line["data"]["run"] for line in lines(tmp_path / "checkpoints", ".rlboot-metrics.jsonl")} == {1}


def test_a_job_may_remove_its_working_folder(nodes, tmp_path):
    (tmp_path / "image.json").write_text('{"trainer": "trl", "target": "cuda-trl"}')
    (code := tmp_path / "code").mkdir()
    assert nodes.start(f"cd /; rmdir {code}", cwd=code).exit_code == 0


def test_an_alarm_warns_and_every_nodes_success_repeats_it(nodes):
    both = [nodes.start("python trainer.py 1 3", rank, 2, GRADIENT="nan") for rank in (0, 1)]
    assert both[0].exit_code == 0
    assert both[0].log.count("rlboot: warning: nan-gradients: ") == 1
    for node in both:
        assert [each["id"] for each in node.report["warnings"]] == ["nan-gradients"]
        assert node.report["warnings"][0]["message"] in node.report["message"]
    assert not (both[1].output / "metrics.jsonl").exists()


def test_an_alarm_ends_the_job_if_the_user_asks(nodes):
    node = nodes.start("python trainer.py 1 3; sleep 600", GRADIENT="nan", RLBOOT_END_ON="NAN_gradients")
    assert (node.exit_code, node.report["cause"]) == (76, "nan-gradients")


def test_a_file_that_cannot_be_written_costs_only_itself(nodes, tmp_path):
    (tmp_path / "output-0/metrics.jsonl").mkdir(parents=True)
    node = nodes.start("python trainer.py 1 3")
    assert node.exit_code == 0
    assert node.log.count("warning: could not write") == 1
    assert len(node.report["metrics"]) == 3
