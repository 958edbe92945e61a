"""Which cause a log gets."""

import json
import random

import pytest

from rlboot.explain.causes import CAUSES
from support.logs import ACTOR, CRASH, FINISH, LINES, NO_GCS, OOM, SHARD, STEP, read

HARMLESS = [
    "WARNING [system_utils.py:222] Found ulimit of 4096 and failed to automatically increase with error current limit"
    " exceeds maximum limit. This can cause fd limit errors like `OSError: [Errno 24] Too many open files`.",
    "Worker unexpectedly exits with a connection error code 2. (1) The process is killed by SIGKILL by OOM killer",
    "WARNING: The object store is using /tmp instead of /dev/shm because /dev/shm has only 67108864 bytes available.",
    "WARNING Failed to import from vllm._C with ImportError('_C.so: undefined symbol: cuInit')",
    "UserWarning: megatron engine is not available: ModuleNotFoundError: No module named 'megatron'",
    "HTTP Error 429 thrown while requesting HEAD. 429 Client Error: Too Many Requests. Retrying in 1s",
    "Warning: Unable to resolve hostname to a (local) address. Using the loopback address as fallback.",
    f"      'system_prompt': '{OOM}',",
    f"Error executing job with overrides: [{'1, ' * 2000}'note={OOM}']",
    f"+ python3 -m verl.trainer.main_ppo 'note={OOM}'",
    '    raise NotImplementedError(f"Reward function is not implemented for data_source=")',
    f"[prompt] Why does it say\n{OOM}\n[response] Because of\n{LINES['missing-module']}\n[ground_truth] 4",
    '"OOMKilled": false,',
    f"config: {{'n': 1, 'note': '{OOM}'}}",
    f'  "system_prompt": "Explain \\"this\\": {OOM}",',
    f"  system_prompt: {OOM}",
    f"[response] {OOM}",
    f"{NO_GCS}\nrlboot: Ray is up on 192.0.2.2.",
    f"(autoscaler +5s) Error: No available node types can fulfill resource request\n{STEP}",
    f"Traceback (most recent call last):\n{LINES['missing-module']}\n{STEP}",
    f"{NO_GCS}\nConnected to Ray cluster.",
    f"{OOM}\n{FINISH}",
    "[memory_saver] CUDA_ERROR_OUT_OF_MEMORY (may not be an issue)",
    "NCCL INFO NET/Plugin: libnccl-net.so: cannot open shared object file: No such file or directory",
    "NCCL INFO Call to ibv_modify_qp failed with 22, retrying",
    "TypeError: CsvConfig.__init__() got an unexpected keyword argument 'rows'",
    "UserWarning: The memory capacity is unbalanced.",
    "NCCL WARN NET/OFI Couldn't open a domain, and falls back to sockets",
    "ncclRemoteError: A call failed possibly due to a network error or a remote process exiting prematurely.",
    "NCCL INFO ncclOsSocketPollConnect: connect to a<1> returned No route to host, retrying (1/34) after sleep",
    "[2026-01-01 10:00:00 TP0] Decode out of memory happened. #retracted_reqs: 3",
    "[2026-01-01 10:00:00 TP0] Scheduler watchdog timeout (self.watchdog_timeout=60, self.soft=True)",
    "[W101 10:00:00.1 socket.cpp:9] [c10d] The client socket has timed out after 60s while trying",
    f"UserWarning:\nA GPU with CUDA capability sm_121 is not compatible with the current PyTorch installation.\n{STEP}",
    f"WARNING [autotuner.py:9] Skipping a tactic: {OOM}\n{STEP}",
    f"Exception ignored in atexit callback: <function save>\nTraceback (most recent call last):\n{LINES['jit-race']}",
]


def explanation(*texts, prefix=""):
    by_line, at_once = read(*texts, prefix=prefix)
    assert at_once.explanation() == by_line.explanation()
    return at_once.explanation()


def cause(*texts, **how):
    return getattr(explanation(*texts, **how), "cause", None)


@pytest.mark.parametrize("expected", [known.id for known in CAUSES])
@pytest.mark.parametrize(
    "prefix", ["", ACTOR, "algo-2 | #033[36m(W pid=7)#033[0m [rank3]: "], ids=["bare", "ray", "syslog"]
)
def test_each_cause_is_found_and_its_evidence_quoted(expected, prefix):
    found = explanation("starting", LINES[expected], CRASH, prefix=prefix)
    assert found.cause == expected
    assert found.evidence.endswith(LINES[expected])
    assert "[36m" not in found.evidence


@pytest.mark.parametrize(
    "line",
    [
        "run.sh: line 3: /root/miniconda3/etc/profile.d/conda.sh: No such file or directory",
        "run.sh: line 3: activate: No such file or directory",
        "run.sh: line 3: /opt/conda/bin/activate: No such file or directory",
        "run.sh: line 3: mamba: command not found",
    ],
)
def test_a_missing_conda_is_the_cause_unless_the_script_went_on(line):
    assert cause(line) == "no-conda"
    assert cause(line, "Connected to Ray cluster.") is None


@pytest.mark.parametrize("root", list(LINES)[: list(LINES).index("server-unreachable")])
def test_a_root_cause_beats_its_symptoms_wherever_it_stands(root):
    lines = [LINES[name] for name in (root, "node-lost", "collective-timeout", "head-unreachable")]
    for seed in range(4):
        random.Random(seed).shuffle(lines)
        assert cause(*lines) == root


@pytest.mark.parametrize("text", HARMLESS, ids=range(len(HARMLESS)))
@pytest.mark.parametrize("prefix", ["", ACTOR, "node-0 | ", "Jan  1 10:00:00 host job[1]: "], ids=range(4))
def test_what_is_harmless_or_only_quoted_is_no_cause(text, prefix):
    assert cause(text, prefix=prefix) is None


def test_an_unknown_error_stays_unknown_though_the_head_then_goes():
    assert cause("Connected to Ray cluster.", "KeyError: 'uid'", CRASH, NO_GCS) is None


def test_one_actors_sample_does_not_hide_anothers_error():
    assert cause("(Reward pid=1) [response] thinking", f"{ACTOR}{OOM}", "(Reward pid=1) [score] 0") == "gpu-oom"


def test_a_sample_that_never_closes_hides_nothing_but_its_own_line():
    assert cause(f"[response] {LINES['disk-full']}", "Traceback (most recent call last):", OOM) == "gpu-oom"


def test_an_error_in_a_json_log_is_no_quotation():
    assert cause(json.dumps({"log": OOM, "stream": "stderr"})) == "gpu-oom"


def test_what_a_job_trained_past_does_not_outrank_what_ended_it():
    assert cause(LINES["port-in-use"], STEP, LINES["collective-timeout"], CRASH) == "collective-timeout"
    assert cause(OOM, STEP, LINES["collective-timeout"], CRASH) == "gpu-oom"


def test_a_bare_assertion_is_known_by_its_source():
    source = "    assert self.config.actor.ppo_micro_batch_size_per_gpu is not None"
    assert cause(source, "AssertionError") == "batch-arithmetic"


@pytest.mark.parametrize(
    ("line", "verdict", "expected"),
    [
        ("", "failed (exit 1, gpu-oom)", "gpu-oom"),
        (LINES["unschedulable"], "stopped (exit 143, stopped)", "unschedulable"),
        (LINES["host-oom"], "lost (exit 70, node-lost)", "host-oom"),
    ],
)
def test_a_verdict_stands_in_for_a_root_cause_but_never_hides_one(line, verdict, expected):
    assert cause(line, f"rlboot: {verdict}: It ended.") == expected


def test_a_finish_does_not_excuse_a_crash_or_what_comes_later():
    assert cause(OOM, CRASH, FINISH) == cause(OOM, FINISH, OOM) == "gpu-oom"


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ("[Rank 0] Loaded model from /c/actor/model_world_size_8_rank_0.pt", "checkpoint-incomplete"),
        ("[Rank 0] Saved model to /c/actor/model_world_size_8_rank_0.pt", "checkpoint-incomplete"),
        ("[Rank 0] Saved model to /c/actor/model_world_size_16_rank_0.pt", "checkpoint-world-size"),
    ],
)
def test_the_rest_of_the_log_says_why_a_shard_is_missing(history, expected):
    assert cause(SHARD, history) == cause(history, SHARD) == expected


def test_a_reward_functions_own_exception_is_quoted():
    found = explanation(
        LINES["reward-error"], '  File "mine.py", line 2, in compute_score', "KeyError: 'x'", prefix=ACTOR
    )
    assert found.evidence.endswith("\nKeyError: 'x'")


def test_rlboots_own_verdict_beats_what_the_job_said_as_it_died():
    found = explanation(LINES["network-interface"], "rlboot: lost (exit 70, node-lost): Lost node 2 (algo-3).")
    assert found.cause == "node-lost"
    assert found.evidence == "Lost node 2 (algo-3)."


@pytest.mark.parametrize(
    ("expected", "line"),
    [
        ("prompt-too-long", "NotImplementedError: sequence_length=9 is larger than self.max_length=8"),
        ("missing-module", "ImportError: the package for FlashAttention2 doesn't seem to be installed."),
        ("kv-cache-too-small", "RuntimeError: Out of memory. Try to lower your batch size."),
        ("gpu-oom", "RuntimeError: Triton Error [CUDA]: out of memory"),
        (
            "network-interface",
            "NCCL WARN socketStartConnect: Connect to a<1> failed : Software caused connection abort",
        ),
        ("network-interface", "NCCL WARN ncclOsSocketPollConnect: connect to a<1> returned No route to host, exceeded"),
        ("fabric-error", "NCCL WARN NET/IB : Got completion with error 12, opcode 1, len 0, vendor err 129"),
        ("fabric-setup", "NCCL WARN NET/OFI Unable to register memory (type = 2) for device 1. RC: -22"),
        ("no-gpu-visible", "RuntimeError: Failed to infer device type"),
        ("engine-timeout", "[2026-01-01 10:00:00 TP1] Watchdog timeout (self.watchdog_timeout=300)"),
    ],
)
def test_other_releases_words_for_a_cause_are_known(expected, line):
    assert cause(line) == expected


def test_an_ignored_exception_hides_only_itself():
    ignored = ["Exception ignored in: <function close>", "Traceback (most recent call last):"]
    assert cause(*ignored, f"{ACTOR}{OOM}", LINES["disk-full"]) == "gpu-oom"
    assert cause(*ignored, LINES["disk-full"], OOM) == "gpu-oom"
    assert cause(ignored[0], OOM) == "gpu-oom"


@pytest.mark.parametrize("alarm", ["nan-gradients", "no-reward-signal", "responses-truncated", "entropy-collapse"])
def test_rlboots_progress_and_alarms_are_no_cause_and_no_error(alarm):
    warning = f"{alarm}: It can end in RuntimeError: {OOM}"
    running = ["rlboot: phase: job", "rlboot: step 3 of 12, reward 0.04", f"rlboot: warning: {warning}"]
    for lines in (running, [*running, f"rlboot: succeeded (exit 0): The job finished. It warned of {warning}"]):
        assert [explainer.diagnosis() for explainer in read(*lines)] == [None, None]


def test_a_job_that_succeeded_is_blamed_for_no_earlier_attempt_and_not_for_how_ray_stopped():
    succeeded = "rlboot: succeeded (exit 0): The job finished."
    assert cause(OOM, CRASH, succeeded, LINES["node-lost"]) is None
    assert cause(succeeded, OOM, CRASH) == "gpu-oom"  # the next job in the same log
