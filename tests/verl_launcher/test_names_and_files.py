"""The rules about names, paths and the asynchronous trainers, each on its own, over one composed config."""

import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from rlboot.specs.check import SUPPLIER
from rltrain.verl import rules
from rltrain.verl.mains import Main
from rltrain.verl.source import Verl

GPRO = "algorithm.adv_estimator=gpro"
PLUG_IN = "from verl.trainer.ppo.core_algos import register_adv_est\n"
TOOLS = "rollout.multi_turn.tool_config_path"
SEPARATE = "trainer.v1.trainer_mode=separate_async rollout.nnodes=1 rollout.checkpoint_engine.backend=nccl"
ONE_STEP_OFF = {"rollout": {"nnodes": 1, "n_gpus_per_node": 8}}
FULLY_ASYNC = ONE_STEP_OFF | {"async_training": {"staleness_threshold": 0.1, "trigger_parameter_sync_step": 4}}
APART = "actor_rollout_ref.hybrid_engine=False rollout.calculate_log_probs=True"


def found(name, run):
    return "\n".join(str(finding) for rule in rules.RULES[name] for finding in rule(run))


@pytest.mark.parametrize(
    ("changes", "meant"),
    [
        (GPRO, "grpo"),
        ("algorithm.adv_estimator=gspo", "grpo"),  # a policy loss
        ("actor.policy_loss.loss_mode=gsop", "gspo"),
        ("actor.loss_agg_mode=token_mean", "token-mean"),
        ("actor.kl_loss_type=low_var", "low_var_kl"),
        ("actor.strategy=FSDP2", "fsdp2"),
        ("algorithm.use_kl_in_reward=True algorithm.kl_ctrl.type=adaptiv", "adaptive"),
        ("reward.reward_manager.name=dappo", "dapo"),
        ("rollout.agent.default_agent_loop=tool_agnet", "tool_agent"),
        ("rollout.agent.default_agent_loop=tool_agent rollout.multi_turn.format=hermez", "hermes"),
        ("rollout.checkpoint_engine.backend=ncl", "nccl"),
        ("trainer.v1.trainer_mode=seperate_async", "separate_async"),
        ("trainer.logger=[console,tensorbord]", "tensorboard"),
    ],
)
def test_a_name_that_verl_lacks_is_refused_with_the_nearest(run_with, changes, meant):
    said = found("names", run_with(changes))
    assert said.startswith("problem: ")
    assert f"Did you mean {meant}?" in said


@pytest.mark.parametrize(
    "changes",
    [
        "actor.kl_loss_type=k3+ trainer.logger=tracking reward.reward_manager.name=rate_limited",
        "rollout.multi_turn.format=mine algorithm.kl_penalty=mine algorithm.kl_ctrl.type=mine",
        "reward.reward_manager.source=importlib reward.reward_manager.name=Mine",
        f"{GPRO} trainer.val_only=True",
    ],
)
def test_a_name_that_verl_has_or_never_looks_up_passes(run_with, changes):
    assert found("names", run_with(changes)) == ""


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        (PLUG_IN + "register_adv_est('gpro')(print)", ""),
        (PLUG_IN + "register_adv_est(NAME)(print)", "not checked"),
        ("import importlib; importlib.import_module(NAME)", "not checked"),
        ("import os", "problem"),
    ],
)
def test_a_plug_in_is_followed_through_its_imports(run_with, code_folder, code, kind):
    (code_folder / "plug_in.py").write_text("import json, inner")
    (code_folder / "inner.py").write_text(code)
    assert found("names", run_with(GPRO, VERL_USE_EXTERNAL_MODULES="plug_in")).partition(":")[0] == kind


@pytest.mark.parametrize(
    ("changes", "env", "words"),
    [
        (GPRO, {SUPPLIER: "RLBOOT_SETUP"}, "RLBOOT_SETUP may bring"),
        (f"{GPRO} model.external_lib=mounted.models", {}, "from mounted"),
        ("rollout.agent.default_agent_loop=mine data.val_files=/absent.parquet", {}, "agent_name column"),
    ],
)
def test_a_name_that_may_yet_be_supplied_is_not_checked(run_with, changes, env, words):
    said = found("names", run_with(changes, **env))
    assert said.startswith("not checked: ")
    assert words in said


def test_an_agent_loop_may_be_named_in_its_own_file(run_with, code_folder):
    (code_folder / "agents.yaml").write_text("- name: mine\n  _target_: main.Mine\n")
    agents = "rollout.agent.agent_loop_config_path=agents.yaml rollout.agent.default_agent_loop"
    assert found("names", run_with(f"{agents}=mine")) == ""
    assert "Did you mean mine?" in found("names", run_with(f"{agents}=mien"))


def test_a_main_of_the_users_may_handle_a_name_itself(run_with, code_folder, monkeypatch):
    (main := code_folder / "main.py").write_text("if estimator == 'gpro': ...")
    monkeypatch.setitem(sys.modules, "__main__", SimpleNamespace(__file__=str(main), __package__=None))
    assert found("names", replace(run_with(GPRO), main=Main("mine", ""))).startswith("not checked: ")


def test_a_fork_may_handle_a_name_itself(run_with, tmp_path):
    (folder := tmp_path / "verl/trainer/ppo").mkdir(parents=True)
    (folder / "core_algos.py").write_text("@register_adv_est('grpo')")
    (folder / "ray_trainer.py").write_text("if adv_estimator == 'gpro': ...")
    assert found("names", replace(run_with(GPRO), verl=Verl(tmp_path / "verl"))).startswith("not checked: ")


@pytest.mark.parametrize(
    ("name", "changes", "kind"),
    [
        ("files", f"{TOOLS}=nope.yaml", "problem"),
        ("files", "data.custom_cls.path=file://nope.py", "problem"),
        ("reward", "reward.custom_reward_function.path=rewards/typo.py", "problem"),
        ("data", "data.val_files=data/nope.parquet", "problem"),
        ("model", "model.lora_adapter_path=./adapter", "problem"),
        ("files", f"{TOOLS}='~/code/main.py'", "problem"),
        ("files", f"{TOOLS}=/mounted/tools.yaml", "not checked"),
        ("files", f"{TOOLS}=../input/tools.yaml", "not checked"),
        ("files", f"{TOOLS}=nope.yaml +ray_kwargs.ray_init.runtime_env.working_dir=/elsewhere", "not checked"),
        ("files", f"{TOOLS}=verl/trainer/config/ppo_trainer.yaml data.custom_cls.path=pkg://mine", ""),
        ("model", "model.tokenizer_path=Qwen/Qwen3-8B", ""),
    ],
)
def test_a_path_is_refused_only_if_it_points_into_the_code(run_with, code_folder, name, changes, kind):
    assert found(name, run_with(changes)).partition(":")[0] == kind


def test_a_relative_path_may_come_with_a_supplier_or_with_all_the_code(run_with, code_folder):
    assert "but RLBOOT_SETUP may" in found("files", run_with(f"{TOOLS}=a.yaml", **{SUPPLIER: "RLBOOT_SETUP"}))
    (code_folder / "main.py").unlink()
    assert found("files", run_with(f"{TOOLS}=a.yaml")).startswith("not checked: ")


@pytest.mark.parametrize(
    ("own_keys", "changes", "fix"),
    [
        ({}, SEPARATE, ""),
        ({}, f"{SEPARATE} data.train_batch_size=128", "parameter_sync_step=2."),
        ({}, f"{SEPARATE} rollout.nnodes=0", "nnodes=0"),
        ({}, f"{SEPARATE} rollout.checkpoint_engine.backend=naive", "nccl"),
        ({}, f"{SEPARATE} reward.reward_model.enable=True", "enable_resource_pool=True"),
        (ONE_STEP_OFF, APART, ""),
        (ONE_STEP_OFF, "", "hybrid_engine=False"),
        (FULLY_ASYNC, f"{APART} data.gen_batch_size=1", "Set data.train_batch_size=0"),
    ],
)
def test_what_an_asynchronous_trainer_asserts(run_with, own_keys, changes, fix):
    said = found("asynchronous", run_with(changes, own_keys))
    assert said.count("problem: ") == bool(fix)
    assert fix in said


def test_the_fully_asynchronous_trainer_needs_no_train_batch(run_with):
    findings = rules.apply(run_with(f"{APART} data.gen_batch_size=1 data.train_batch_size=0", FULLY_ASYNC))
    assert [finding.check for finding in findings] == ["cluster"]  # which has no node for the rollout
