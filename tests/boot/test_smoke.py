"""Each smoke check that needs no torch fails on a wrong result. containers/inside/gpu_checks.py has the others."""

import json
import shutil
import sys
from importlib import metadata

import pytest

from rlboot import smoke
from rlboot.smoke import base, gpu, libraries, static, training
from rlboot.smoke.base import Check, FailedError
from rlboot.specs.image import GpuSupport, Image
from rlboot.specs.report import Step
from rlboot.trainers.trl import Trl
from rlboot.trainers.verl import Verl
from support.programs import rlboot, run, write_program

NVIDIA = GpuSupport("nvidia", 580, (), made_for=("sm_89", "sm_90a"), libraries=("engine/*.so",))


def fail():
    raise FailedError("wrong")


def test_a_check_that_cannot_run_has_failed_and_the_results_are_saved(tmp_path, monkeypatch):
    monkeypatch.setenv("RLBOOT_OUTPUT", str(tmp_path))
    checks = [Check("a", fail), Check("b", lambda: "fine"), Check("c", fail, True), Check("d", lambda: "fine")]
    assert not smoke.run("static", checks).passed
    saved = json.loads((tmp_path / "smoke.json").read_text())
    assert [check["passed"] for check in saved["checks"]] == [False, True, False, False]
    assert saved["checks"][-1]["detail"] == "not run, since c failed"
    assert not smoke.run("static", []).passed


@pytest.mark.parametrize("tier", smoke.TIERS)
def test_a_tier_that_fails_says_what_to_do_next(tier):
    assert smoke.run(tier, [Check("a", fail)]).as_text().partition(f"The {tier} tier FAILED. ")[2]


@pytest.mark.parametrize("env", [{"RLBOOT_GPU_NODES": "0"}, {"RLBOOT_GPU_NODES": "1", "RLBOOT_REHEARSE": "1"}])
def test_with_no_real_gpu_nothing_in_the_gpu_tier_passes(monkeypatch, env):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    results = smoke.run("gpu", gpu.checks(Image("cuda", "verl", "vllm", NVIDIA)))
    assert [(check.name, check.passed) for check in results.checks] == [
        (name, False) for name in ("devices", "matmul", "flash-attn", "triton", "all-reduce", "engine", "training")
    ]


def test_a_module_that_does_not_import_is_named():
    assert static.imports(["json"]) == "1 module: json"
    with pytest.raises(FailedError, match="No module named 'absent'"):
        static.imports(["json", "absent"])


def test_a_program_that_hangs_is_ended(monkeypatch):
    monkeypatch.setattr(base, "SECONDS_ALLOWED", 0)
    with pytest.raises(FailedError, match="had not ended"):
        base.output_of([sys.executable, "-c", "import signal; signal.pause()"])


def test_a_version_that_is_not_the_locks_fails_unless_the_user_chose_it(tmp_path):
    (lock := tmp_path / "a.lock").write_text(
        "pytest==0.1 --hash=sha256:0\nlinux-64/absent-1.0-b_0.conda --hash=sha256:0"
    )
    with pytest.raises(FailedError, match=r"pytest is \S+, not 0.1, absent is missing, not 1.0"):
        static.versions([lock])
    lock.write_text("pytest==0.1")
    (changed := tmp_path / "changed.lock").write_text(f"pytest=={metadata.version('pytest')}")
    assert static.versions([lock, changed]) == "1 package at the locked version"


def test_a_library_without_code_for_the_targets_gpus_fails(tmp_path, monkeypatch):
    write_program(tmp_path / "triton/backends/nvidia/bin/cuobjdump", '#!/bin/sh\ncat "$2"\n')
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(FailedError, match="no code for sm_89, only for: nothing"):
        static.architectures(NVIDIA)
    write_program(tmp_path / "engine/a.so", "ELF file    1: a.1.sm_80.cubin\nELF file    2: a.2.sm_100.cubin\n")
    with pytest.raises(FailedError, match="no code for sm_90a, only for: sm_100, sm_80"):
        static.architectures(NVIDIA)
    write_program(tmp_path / "engine/b.so", "ELF file    1: b.1.sm_90a.cubin\n")
    assert static.architectures(NVIDIA) == "engine can run on sm_89, sm_90a"


def test_a_missing_compiler_fails(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    with pytest.raises(FailedError, match="Could not compile for sm_89"):
        static.compiler(["sm_89"])


@pytest.mark.skipif(not shutil.which("gcc"), reason="it links two libraries")
def test_a_library_that_nothing_provides_fails(tmp_path):
    (tmp_path / "other").mkdir()
    link = ["gcc", "-shared", "-Wl,--no-as-needed", "-xc", "/dev/null", "-o"]
    run(*link, tmp_path / "other/libgone.so")
    run(*link, tmp_path / "extension.so", f"-L{tmp_path}/other", "-lgone")
    assert "1 shared object" in libraries.check([tmp_path / "extension.so"], [tmp_path])
    with pytest.raises(FailedError, match=r"extension\.so needs libgone\.so"):
        libraries.check([tmp_path / "extension.so"], [])
    with pytest.raises(FailedError, match="needs libgone"):  # nothing is loaded before a library for LD_PRELOAD
        libraries.check([(tmp_path / "extension.so").rename(tmp_path / "preload.so")], [tmp_path])


@pytest.mark.parametrize(
    ("rewards", "words"),
    [
        ([0.04] * 12, "did not learn"),
        ([0.0, 1.0], "2 steps.*at least 6"),
        ([0, 0, 0, None, 1, 1, 1], "6 with a finite reward"),
    ],
)
def test_a_rehearsal_has_to_learn(rewards, words):
    with pytest.raises(FailedError, match=words):
        training.require_learning([Step(number, reward) for number, reward in enumerate(rewards)])


@pytest.mark.parametrize(
    ("norm", "agreement", "more", "words"),
    [
        ("np.float64(0.25)", "0.9993", "", "None"),
        ("nan", "0.9993", "", "gradient was not finite"),
        ("0.25", "-0.04", "", "correlate by -0.04"),
        ("0.25", "0.9993", "step:2 - training/rollout_actor_probs_pearson_corr:0.5", "correlate by 0.50"),
        ("0.25", "0.9993", "ERROR:2026:Error in _run_prompt", "caught 1 errors"),
    ],
)
def test_training_that_ends_well_can_still_have_failed(norm, agreement, more, words):
    line = f"step:1 - training/rollout_actor_probs_pearson_corr:{agreement} - actor/grad_norm:{norm}\n{more}"
    assert words in str(Verl().hidden_fault_in(line.encode()))


@pytest.mark.parametrize(
    ("difference", "words"), [("1.2e-02", "None"), ("0.4631", "differ by 0.46"), ("nan", "by nan")]
)
def test_trls_engine_has_to_follow_the_trainer(difference, words):
    lines = [
        f"{{'sampling/sampling_logp_difference/mean': '{each}', 'reward': '0', 'epoch': '1'}}"
        for each in ("0.01", difference)
    ]
    assert words in str(Trl().hidden_fault_in("\n".join(lines).encode()))


def test_a_failure_is_told_by_its_first_error_and_not_by_the_launchers_report():
    log = "[rank0]: ValueError: the cause\nChildFailedError: \n======"
    with pytest.raises(FailedError, match=r"code 1: ValueError: the cause$"):
        base.output_of([sys.executable, "-c", f"raise SystemExit({log!r})"])


def test_the_sim_tier_says_what_it_does_not_prove_and_needs_the_simulator():
    passed = smoke.run("sim", [Check("a", lambda: "fine")])
    assert "speed and NCCL are not proven" in passed.as_text()
    assert "simulated" in json.loads(passed.as_json())["caveat"]
    done = rlboot("smoke", "--tier=sim")
    assert done.returncode == 1
    assert "rlbake smoke IMAGE --tier sim" in done.stdout
