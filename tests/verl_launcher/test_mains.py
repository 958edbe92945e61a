"""Mains other than verl's own, and other verls."""

import os
import signal
import sys

import pytest

from containers.inside.launcher.common import VERL, said
from rlboot.specs import check as specs_check
from rlboot.specs import events
from rlboot.supervisor import ending
from rltrain.verl import plan
from rltrain.verl.cluster_view import ClusterView
from rltrain.verl.mains import Main
from support.programs import run

SUBCLASS = "class Runner(TaskRunnerV1): ..."
FUNCTION = f"{SUBCLASS}\n@hydra.main()\ndef main(config):\n def inner(): ...\n"
OWN_LOOP = "run_ppo(config, MyRunner)  # not TaskRunnerV1"
YAML = """
hydra: {searchpath: [file://verl/trainer/config]}
defaults: [ppo_trainer, _self_]
"""
MAIN = """
import hydra, sys
from rltrain import launcher, plan
from rlboot.specs import events

class Exporter:
    run = lambda self: events.Exported("model")

def prepare(planner, program, arguments):  # the real one needs Ray
    return plan.Plan([*arguments, "++trainer.save_freq=20"], export=Exporter())

if sys.argv.pop() == "train":
    launcher.prepare = prepare

@hydra.main(config_path="conf", config_name="mine", version_base=None)
def main(config):
    print("saves every", config.trainer.save_freq)
    exec(config.ending)

main()
"""


@pytest.fixture
def planned(arguments):
    def planned(source, changes="", nodes=1):
        return plan.make(arguments(changes), VERL, ClusterView((8,) * nodes, {}), Main("mine", source))

    return planned


@pytest.fixture
def conf(tmp_path):
    def conf(own=""):
        (tmp_path / "conf").mkdir()
        (tmp_path / "conf/mine.yaml").write_text(YAML + own)
        return f"--config-path={tmp_path}/conf --config-name=mine"

    return conf


@pytest.fixture
def started(tmp_path, conf):
    """Run a real Hydra main as a job's Python, which has rlbake's plug-in on its path."""

    def started(*words, **env):
        conf()
        (tmp_path / "main.py").write_text(MAIN)
        history = events.History(tmp_path / "events.jsonl")
        env = {**os.environ, events.VARIABLE: str(history.path), **env}
        return run(sys.executable, "main.py", *words, env=env, cwd=tmp_path), history.refresh()

    return started


@pytest.mark.parametrize(
    ("ending", "exit_code", "is_exported"),
    [
        ("pass", 0, True),
        ("'1/0'", 1, False),
        ("'sys.exit()'", 0, True),
        ("'sys.exit(3)'", 3, False),
        ("'exit(0)'", 0, True),
        ("'raise SystemExit'", 0, False),
        ("'raise KeyboardInterrupt'", 1, False),
    ],
)
def test_a_main_gets_the_plan_and_exports_only_if_it_ends_well(started, ending, exit_code, is_exported):
    done, history = started(f"+ending={ending}", "trainer.nnodes=1", "train")
    assert done.stdout == "saves every 20\n"
    assert done.returncode in (exit_code, -signal.SIGINT)
    assert [each.exit_code for each in history.exits] == [exit_code]
    assert bool(history.model) == is_exported


def test_a_program_that_only_reads_verls_settings_is_left_alone(started):
    done, history = started("+ending=pass", "data.train_files=raw.parquet", "train")
    assert done.stdout == "saves every -1\n"
    assert history.exits == []


def test_one_that_may_not_train_hides_no_trainers_crash(started):
    history = started("+ending=pass", "trainer.nnodes=1", "train")[1]
    history.exits.insert(0, events.Exited(1, 3, 0))
    assert ending.of(history, None).exit_code == 3


@pytest.mark.parametrize(("unsure_codes", "failure"), [([3], 3), ([3, 0], None)])
def test_its_own_crash_counts_unless_it_is_tried_again(tmp_path, unsure_codes, failure):
    history = events.History(tmp_path / "events.jsonl")
    history.exits = [events.Exited(1, 0, 0), *(events.Exited(2, code, 0, surely_trains=False) for code in unsure_codes)]
    assert getattr(ending.of(history, None), "exit_code", None) == failure


def test_under_check_a_main_is_checked_and_does_not_run(started, arguments, tiny):
    shape = {"RLBOOT_GPU_NODES": "1", "RLBOOT_GPUS_PER_NODE": "8", "RLBOOT_GPU_MEMORY": "0"}
    env = {"RLBOOT_CHECK": "1", specs_check.SANDBOX: "1", "PYTHONPATH": str(tiny / "packages"), **shape}
    done, history = started(*arguments("trainer.n_gpus_per_node=4"), "check", **env)
    assert done.stdout == ""
    assert "4 GPUs will be idle" in said(history.checked, "warning")


@pytest.mark.parametrize("source", [SUBCLASS, OWN_LOOP])
def test_the_clusters_shape_binds_any_main(planned, source):
    assert "the cluster has 1 node" in said(planned(source, "trainer.nnodes=4"), "problem")


@pytest.mark.parametrize(
    ("source", "kind"),
    [
        (SUBCLASS, "problem"),
        (f"{OWN_LOOP}\nvalidate_config(config)", "problem"),
        (OWN_LOOP, "warning"),
        (f"{SUBCLASS}\nconfig.data.train_batch_size *= 8", "warning"),
        (f"{FUNCTION} config = apply_preset(config)", "warning"),
        (f"{FUNCTION} config = migrate_legacy_reward_impl(config)", "problem"),
        (f"{FUNCTION} cfg = AutoConfig()\ndef other(self):\n config = self.config", "problem"),
    ],
)
def test_a_rule_refuses_only_where_it_surely_holds(planned, source, kind):
    assert "65 x" in said(planned(source, "data.train_batch_size=65"), kind)


def test_the_rules_that_did_not_hold_are_named(planned):
    assert "only warn: the sizes within a step, `batches`, `data`" in said(planned(OWN_LOOP), "not checked")


def test_a_main_that_follows_the_old_reward_keys_may_use_them(planned):
    result = planned(f"{SUBCLASS}\nmigrate_legacy_reward_impl(config)", "reward_model.reward_manager=dapo")
    assert "ignores" not in said(result, "warning")


@pytest.mark.parametrize("source", ["print(config)", f"{SUBCLASS}\nconfig.trainer.val_only = True"])
def test_a_main_that_may_not_save_owes_no_model(planned, source):
    assert not planned(source).export.is_due


def test_a_main_that_moves_its_checkpoints_is_told_that_no_model_will_come(planned):
    result = planned(f"{SUBCLASS}\nconfig.trainer.default_local_dir += '/mine'")
    assert "the main's own code" in said(result, "warning")
    assert not result.export.was_due


def test_a_batch_that_verl_pads_is_not_refused(check):
    result = check("data.train_batch_size=63 actor_rollout_ref.actor.use_dynamic_bsz=True")
    assert said(result, "problem") == ""
    assert "pads each step" in said(result, "warning")


def test_unknown_settings_are_named_and_may_take_the_other_nodes(planned, conf):
    result = planned(SUBCLASS, f"{conf('judge: {nnodes: 1}')} trainer.nnodes=1", nodes=2)
    assert "judge.nnodes" in said(result, "not checked")
    assert "would be idle" in said(result, "warning")


@pytest.mark.parametrize(("nodes", "is_refused"), [(2, False), (1, True)])
def test_a_separate_rollout_counts_towards_the_cluster(planned, nodes, is_refused):
    own = f"--config-path={VERL.folder}/experimental/one_step_off_policy/config --config-name=one_step_off_ppo_trainer"
    result = planned(OWN_LOOP, f"{own} actor_rollout_ref.hybrid_engine=False", nodes)
    assert ("other pools take 8" in said(result, "problem")) == is_refused


def test_a_config_folder_that_hydra_will_not_find_is_refused(check):
    assert "Make it absolute" in said(check("--config-path=conf"), "problem")


def test_another_verl_is_held_to_the_clusters_shape(check, another_verl):
    assert "the cluster has 1 node" in said(check("trainer.nnodes=4", verl=another_verl), "problem")


def test_another_verl_does_not_count_as_checked(check, another_verl):
    assert not check("", verl=another_verl).is_checked
