"""The rules that run the user's code in a child process: the reward, and a verl of the user's own."""

import sys
from pathlib import Path

import pytest

from rlboot.specs.check import SUPPLIER
from rltrain.verl.cluster_view import ClusterView
from rltrain.verl.rules import own_verl, reward
from rltrain.verl.source import Verl

DEF = "def compute_score(data_source, solution_str, ground_truth, extra_info):"
OWN = "reward.custom_reward_function"


@pytest.fixture(autouse=True)
def _only_real_folders(monkeypatch):
    monkeypatch.setattr(sys, "path", [folder for folder in sys.path if Path(folder).exists()])


@pytest.fixture
def tried(run_with, code_folder):
    def tried(code, changes="", **env):
        (code_folder / "r.py").write_text(code)
        run = run_with(f"{OWN}.path=r.py {changes}", **{"RLBOOT_CHECK": "1", **env})
        return "\n".join(str(finding) for rule in reward.RULES for finding in rule(run))

    return tried


@pytest.mark.parametrize(
    ("code", "kind", "words"),
    [
        (f"import os\nimport absent\n{DEF} return 0", "problem", "No module named 'absent' (r.py, line 2)"),
        (DEF.rstrip(":"), "problem", "SyntaxError: expected ':' (r.py, line 1)"),
        ("\ndef compute_score(solution_str): return 0", "problem", "argument 'data_source' (r.py, line 2)"),
        (f"{DEF} return {{'acc': 1}}", "problem", "no \"score\", only ['acc']"),
        (f"{DEF} return 1 if '####' in solution_str else None", "warning", "returned None"),
        (f"{DEF} return float(solution_str)", "warning", "raised ValueError"),
        (f"import signal\n{DEF} signal.signal(14, print)", "warning", "only works in main thread"),
        (f"import os\n{DEF} return len(os.getenv('JUDGE'))", "not checked", "the variable JUDGE"),
        (f"{DEF} open('/mounted/answers')", "not checked", "a file or a mount"),
        (f"import socket\n{DEF} socket.getaddrinfo('127.0.0.1', 1)", "not checked", "the network or a sidecar"),
        (f"import sys; sys.path.append('/mounted')\nimport absent\n{DEF} ...", "not checked", "folder /mounted"),
        (f"{DEF} raise RuntimeError('No CUDA GPUs are available')", "not checked", "a GPU"),
    ],
)
def test_what_a_reward_does_wrong_is_quoted(tried, code, kind, words):
    said = tried(code)
    assert said.partition(":")[0] == kind
    assert words in said


def test_a_reward_gets_real_rows_and_its_own_arguments(tried):
    code = "async def compute_score(ground_truth, extra_info, scale, **_): return {'any': scale}[ground_truth]"
    assert tried(code, f'{OWN}.path=pkg://r +{OWN}.reward_kwargs={{"scale":2}}') == ""


def test_with_no_data_a_reward_is_bound_but_not_called(tried):
    assert "takes verl's arguments, but was not called" in tried(f"{DEF} ...", "data.train_files=/absent.parquet")


def test_a_module_may_come_from_a_supplier(tried):
    assert tried(f"import absent\n{DEF} ...", **{SUPPLIER: "RLBOOT_SETUP"}).startswith("not checked: ")


def test_a_slow_reward_is_ended(tried, monkeypatch):
    monkeypatch.setattr(reward, "_SECONDS", 0.05)
    assert "still running after 0.05 s" in tried(f"import time; time.sleep(99)\n{DEF} ...")


def test_a_secret_is_not_quoted(tried, monkeypatch):
    monkeypatch.setenv("JUDGE", "hunter2-hunter2")
    assert "ValueError: $JUDGE (" in tried(f"import os\n{DEF} raise ValueError(os.environ['JUDGE'])")


def test_a_launch_never_runs_the_reward(run_with, code_folder):
    (code_folder / "r.py").write_text(f"import absent\n{DEF} ...")
    assert [finding for rule in reward.RULES for finding in rule(run_with(f"{OWN}.path=r.py"))] == []


@pytest.mark.parametrize(
    ("rollout", "arguments", "env", "kinds"),
    [
        ("raise ValueError('vllm 0.24 is not supported')", [], {}, ["problem"]),
        ("from os import dropped", [], {SUPPLIER: "RLBOOT_SETUP"}, ["not checked"]),
        ("raise ImportError('libcuda.so.1: cannot open shared object file')", [], {}, ["not checked"]),
        ("from os import dropped", ["actor_rollout_ref.rollout.name=hf"], {}, []),
    ],
)
def test_a_fork_is_refused_if_what_the_job_loads_cannot_be_imported(code_folder, rollout, arguments, env, kinds):
    modules = {"__init__": "", "trainer/main_ppo": "", "workers/rollout/vllm_rollout": rollout}
    for name, code in modules.items():
        (path := code_folder / f"verl/{name}.py").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(code)
    found = own_verl.problems(Verl(code_folder / "verl"), ClusterView((8,), env), "verl.trainer.main_ppo", arguments)
    assert [finding.kind for finding in found] == kinds
