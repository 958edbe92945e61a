import asyncio
import bz2
import gzip
import io
import json
import lzma
import os
import random
import sys
import tarfile
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlboot.explain import backlog
from rlboot.explain.causes import CAUSES
from rlboot.explain.explainer import Explainer
from rlboot.explain.logfile import explain_file
from rlboot.explain.sieve import Sieve
from support.nodes import Nodes
from support.programs import rlbake, rlboot, run

ACTOR = "\x1b[36m(WorkerDict pid=7, ip=192.0.2.2)\x1b[0m "
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
SHARD = "FileNotFoundError: [Errno 2] No such file or directory: '/c/actor/model_world_size_8_rank_5.pt'"
NO_GCS = "rpc_client.h:153: Failed to connect to GCS at address 192.0.2.1:6379 within 5 seconds."
CRASH = "Error executing job with overrides: ['a=1']"
FINISH = "'Final validation metrics: None'"
STEP = "step:1 - critic/score/mean:0.5"

LINES = {
    "gpu-hardware": "RuntimeError: CUDA error: uncorrectable ECC error encountered",
    "driver-too-old": "UserWarning: CUDA initialization: The NVIDIA driver on your system is too old (found version 1)",
    "gpu-arch-unsupported": "CUDA error: no kernel image is available for execution on the device",
    "abi-mismatch": "ImportError: /lib/flash_attn_2_cuda.so: undefined symbol: _ZN3c10",
    "ray-version-mismatch": "RuntimeError: Version mismatch: The cluster was started with:",
    "unknown-config-key": "TypeError: FSDPEngineConfig.__init__() got an unexpected keyword argument 'grad_offload'",
    "rocm-visibility": "RuntimeError: No HIP GPUs are available",
    "shm-too-small": "NCCL WARN Error: failed to extend /dev/shm/nccl-x to 9 bytes, error: No space left on device",
    "disk-full": "OSError: [Errno 28] No space left on device: '/ckpt/a'",
    "open-files": "OSError: [Errno 24] Too many open files",
    "locked-memory": "NCCL WARN Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory",
    "thread-limit": "libgomp: Thread creation failed: Resource temporarily unavailable",
    "host-oom": "ray.exceptions.OutOfMemoryError: Task was killed due to the node running low on memory.",
    "kv-cache-too-small": "ValueError: No available memory for the cache blocks.",
    "gpu-oom": OOM,
    "jit-race": "FileNotFoundError: [Errno 2] No such file or directory: '/home/u/.triton/cache/AB/kernel.cubin'",
    "checkpoint-incomplete": "RuntimeError: PytorchStreamReader failed reading zip: failed finding central directory",
    "checkpoint-world-size": SHARD,
    "missing-module": "ModuleNotFoundError: No module named 'math_verify'",
    "batch-arithmetic": "AssertionError: rollout world_size: 1 is not divisible by infer_world_size: 2",
    "prompt-too-long": "NotImplementedError: sequence_length=600 is larger than max_length=512",
    "reward-missing": "NotImplementedError: Reward function is not implemented for data_source='mine'",
    "wandb-login": "wandb.errors.UsageError: api_key not configured (no-tty).",
    "hub-access": "HfHubHTTPError: 429 Client Error: Too Many Requests for url",
    "missing-file": "FileNotFoundError: Unable to find '/data/train.parquet'",
    "no-gpu-visible": "ValueError: Total available GPUs 0 is less than total desired GPUs 8",
    "port-in-use": "OSError: [Errno 98] Address already in use",
    "network-interface": "RuntimeError: Gloo connectFullMesh failed with no error",
    "reward-error": "ray.exceptions.RayTaskError(KeyError): ray::RewardLoopWorker.compute_score() (pid=9)",
    "unschedulable": "ValueError: Total available GPUs 8.0 is less than total desired GPUs 16",
    "driver-mismatch": "Failed to initialize NVML: Driver/library version mismatch",
    "fabric-manager": "RuntimeError: cudaGetDeviceCount() failed. Error 802: system not yet initialized",
    "pod-evicted": "Message: The node was low on resource: memory.",
    "time-limit": "slurmstepd: error: *** JOB 7 ON a CANCELLED AT 2026-01-01T00:00:00 DUE TO TIME LIMIT ***",
    "missing-library": "ImportError: libcudart.so.12: cannot open shared object file: No such file or directory",
    "no-compiler": "RuntimeError: Failed to find C compiler.",
    "model-unsupported": "ValueError: Model architectures ['Mine'] are not supported for now.",
    "dataset-columns": "KeyError: 'reward_model'",
    "no-chat-template": "ValueError: Cannot use chat template functions because tokenizer.chat_template is not set",
    "gpu-assignment": "NCCL WARN Duplicate GPU detected : rank 5 and rank 4 both on CUDA device 7000",
    "gpu-busy": "RuntimeError: CUDA error: CUDA-capable device(s) is/are busy or unavailable",
    "gpu-peer-access": "NCCL WARN Cuda failure 'peer access is not supported between these two devices'",
    "cuda-ipc-denied": "OSError: pidfd_getfd: Operation not permitted",
    "expandable-segments": "AssertionError: Expandable segments are not compatible with memory pool.",
    "nan-probabilities": "RuntimeError: probability tensor contains either `inf`, `nan` or element < 0",
    "cuda-illegal-access": "RuntimeError: Triton Error [CUDA]: an illegal memory access was encountered",
    "cuda-assert": "Indexing.cu:9: select: block: [4,0,0], thread: [2,0,0] Assertion `index < size` failed.",
    "socket-path-too-long": "OSError: AF_UNIX path length cannot exceed 107 bytes: '/long/sockets/raylet'",
    "working-dir-too-large": "ValueError: Package size (900.00MiB) exceeds the maximum size of 512.00MiB.",
    "fabric-setup": "NCCL WARN Call to ibv_modify_qp failed with error Invalid argument",
    "node-lost": "The actor is dead because its node has died.",
    "server-unreachable": "ConnectionError: The vLLM server can't be reached at http://a:8000 after 240.0 seconds.",
    "fabric-error": "NCCL WARN NET/IB: Got completion from peer 10.0.0.2<4791> with status=12 opcode=0 vendor err 129",
    "collective-timeout": "[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=1)",
    "head-unreachable": NO_GCS,
    "ray-start-failed": "Exception: The current node timed out during startup.",
    "no-conda": "launch/conda.sh: line 5: conda: command not found",
    "no-slurm": "run.sh: 7: srun: not found",
}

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
    "UserWarning: The memory capacity is unbalanced.",
    "NCCL WARN NET/OFI Couldn't open a domain, and falls back to sockets",
    "ncclRemoteError: A call failed possibly due to a network error or a remote process exiting prematurely.",
]


def log(*texts, prefix=""):
    return "".join(f"{prefix}{line}\n" for text in texts for line in text.split("\n"))


def explanation(*texts, prefix=""):
    explainer = Explainer()
    for line in log(*texts, prefix=prefix).splitlines(keepends=True):
        explainer.read(line.encode())
    at_once = Explainer()
    at_once.read(log(*texts, prefix=prefix).encode())
    assert at_once.explanation() == explainer.explanation()
    return explainer.explanation()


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


MISTAKE = "KeyError: 'answer'"
MY_FRAME = 'File "/code/reward.py", line 12, in parse'
TRACEBACK = [
    "Traceback (most recent call last):",
    f"  {MY_FRAME}",
    "    return row[name]",
    '  File "/v/lib/python3.11/site-packages/pandas/frame.py", line 3, in __getitem__',
    "    raise KeyError(key)",
]
DEAD_ACTOR = "ray.exceptions.ActorDiedError: The actor died."
HYDRAS_END = "\nSet the environment variable HYDRA_FULL_ERROR=1 for a complete stack trace."


def evidence(*texts, prefix=""):
    by_line, at_once = Explainer(), Explainer()
    for line in log(*texts, prefix=prefix).splitlines(keepends=True):
        by_line.read(line.encode())
    at_once.read(log(*texts, prefix=prefix).encode())
    assert by_line.diagnosis() == at_once.diagnosis()
    return getattr(at_once.diagnosis(), "evidence", None)


def test_an_unknown_error_comes_with_its_node_and_the_users_frame_and_without_wrappers():
    wrappers = [
        "ray.exceptions.RayTaskError(KeyError): ray::TaskRunner.run() (pid=1, ip=192.0.2.1, actor_id=a)",
        "ray.exceptions.RayTaskError(KeyError): ray::Judge.score() (pid=2, ip=192.0.2.2, actor_id=b)",
    ]
    found = evidence(CRASH, TRACEBACK[0], *wrappers, *TRACEBACK[1:], MISTAKE, HYDRAS_END)
    assert found == f"In Judge.score() (pid=2, ip=192.0.2.2)\n{MY_FRAME}\n{MISTAKE}"


@pytest.mark.parametrize(
    "error",
    [
        MISTAKE,
        "NotImplementedError",
        "pyarrow.lib.ArrowInvalid: cannot mix lists and text",
        "socket.gaierror: [Errno -2] Name or service not known",
        "Fatal Python error: Segmentation fault",
        "  what():  the allocator is gone",
        "train.py: error: unrecognized arguments: --fast",
        "run.sh: line 4: MODEL: unbound variable",
        "mismatched input '=' expecting <EOF>",
    ],
)
@pytest.mark.parametrize("prefix", ["", ACTOR, "node-0 | ", "[rank1]: ", "ERROR 01-01 10:00:00 [core.py:9] "])
def test_a_real_error_is_quoted_though_a_symptom_came_first(error, prefix):
    assert error.strip() in evidence(DEAD_ACTOR, *TRACEBACK, error, DEAD_ACTOR, prefix=prefix)


def test_a_symptom_is_quoted_only_for_want_of_an_exception():
    assert evidence(CRASH, DEAD_ACTOR, HYDRAS_END) == DEAD_ACTOR
    assert evidence(f"{ACTOR}{MISTAKE}", CRASH, DEAD_ACTOR).endswith(MISTAKE)


def test_another_processs_frame_is_not_taken_for_the_errors():
    assert evidence(f"(Other pid=3)   {MY_FRAME}", f"[rank0]: {MISTAKE}") == f"[rank0]: {MISTAKE}"


def test_the_error_that_ended_the_job_follows_an_earlier_one():
    chained = "\nDuring handling of the above exception, another exception occurred:\n"
    for between in (CRASH, chained):
        assert evidence(MISTAKE, between, "ValueError: no rows") == f"{MISTAKE}\nValueError: no rows"
    assert evidence(MISTAKE, "ValueError: no rows") == evidence(MISTAKE, CRASH, MISTAKE) == MISTAKE
    assert evidence("ERROR no plugin", "ERROR no extras", "ERROR no data") == "ERROR no plugin\nERROR no data"


@pytest.mark.parametrize("error", [MISTAKE, "Segmentation fault"])
def test_a_real_error_is_found_in_a_flood_of_logged_ones(error):
    flood = [f"ERROR request {'x' * length} was dropped" for length in range(100)]
    assert evidence(*flood[:50], error, *flood[50:]) == error


def test_a_message_of_several_lines_is_quoted_on():
    assert evidence("RuntimeError: Cannot load:", "  size mismatch", HYDRAS_END).endswith(":\nsize mismatch")


@pytest.mark.parametrize(
    "text",
    [
        f"{MISTAKE}\n{STEP}",
        f"{MISTAKE}\nrlboot: succeeded (exit 0): Done.",
        f"WARNING: skipped a row: {MISTAKE}",
        f"[response] It says\n{MISTAKE}\n[score] 0",
        "  'truncation': 'error',",
        "    except KeyError:",
    ],
)
def test_a_healthy_log_has_no_first_error(text):
    assert evidence(text) is None


def test_a_timeout_is_shown_with_the_exception_that_led_to_it():
    assert evidence(MISTAKE, LINES["collective-timeout"]) == f"{MISTAKE}\n{LINES['collective-timeout']}"


def test_a_first_error_has_no_secret():
    assert "hunter2" not in evidence(f"ValueError: bad https://me:{'hunter2' * 200}@host/x")


def test_a_failed_jobs_verdict_has_the_first_error_and_no_cause(tmp_path):
    (tmp_path / "job.sh").write_text(f'echo "{MISTAKE}"\nexit 3')
    with Nodes(tmp_path) as nodes:
        report = nodes.start("bash job.sh").report
    assert (report["cause"], report["evidence"]) == (None, MISTAKE)
    assert "The cause is unknown." in report["message"]


PHRASES = sorted(
    {sign.phrase.lower().encode() for cause in CAUSES for sign in cause.signs} | {b"error 404 from the hub"}
)


@given(st.lists(st.one_of(st.sampled_from(PHRASES), st.sampled_from(PHRASES).map(bytes.upper), st.binary(max_size=9))))
def test_the_sieve_finds_what_plain_searches_do(pieces):
    text = b"".join(pieces)
    assert Sieve(PHRASES).found_in(text) == {phrase for phrase in PHRASES if phrase in text.lower()}


@pytest.mark.parametrize("disk", ["roomy", "a small ring", "full"])
@pytest.mark.parametrize("at", [0, 17, 39])
def test_a_cause_in_a_flood_is_found_wherever_it_stands(monkeypatch, disk, at):
    if disk == "a small ring":
        monkeypatch.setattr(backlog, "LARGEST", 150_000)
    elif disk == "full":
        monkeypatch.setattr(backlog.tempfile, "TemporaryFile", lambda **options: open("/dev/full", "r+b", **options))  # noqa: PTH123, SIM115
    output = backlog.Backlog()
    for number in range(40):
        output.add(f"{OOM * (number == at)}\n".encode() + b"noise\n" * (6000 + 100 * number), has_a_step=False)
    assert asyncio.run(output.explanation()).evidence == OOM


def test_a_flood_leaves_the_disk_once_it_has_passed():
    async def flood():
        output = backlog.Backlog()
        working = asyncio.create_task(output.work_off())
        for has_a_step in (False, True, True):
            output.add(f"{OOM * (not has_a_step)}\n".encode() + b"noise\n" * 9000, has_a_step=has_a_step)
        while os.fstat(output._file.fileno()).st_size:
            await asyncio.sleep(0.01)
        working.cancel()
        return await output.explanation()

    assert asyncio.run(asyncio.wait_for(flood(), 60)) is None  # it trained past that


def test_a_running_job_is_not_blamed_for_what_it_survived():
    explainer = Explainer()
    explainer.read(f"{OOM}\n".encode())
    explainer.next_step()
    assert explainer.explanation().cause == "gpu-oom"
    explainer.next_step()
    assert explainer.explanation() is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize(
    "pack",
    [
        bytes,
        gzip.compress,
        lambda data: gzip.compress(data[:100]) + gzip.compress(data[100:]),
        lambda data: gzip.compress(data)[:-8],
    ],
    ids=["plain", "gzip", "joined", "truncated"],
)
def test_a_log_is_read_however_it_was_saved(tmp_path, encoding, pack):
    text = log("é step\n" * 100_000, OOM, prefix=ACTOR).replace("\n", "\r\n").rstrip()
    (tmp_path / "log").write_bytes(pack(text.encode(encoding)))
    assert explain_file(str(tmp_path / "log")).evidence.endswith(OOM)


@pytest.mark.parametrize("start", [b"\0" * 5, b"\0" * 300_000, b"\xe9t\xe9\n"], ids=["zeros", "many zeros", "latin-1"])
def test_a_log_that_starts_with_junk_is_read_as_utf_8(tmp_path, start):
    (tmp_path / "log").write_bytes(start + log("starting", OOM).encode())
    assert explain_file(str(tmp_path / "log")).evidence == OOM


def zipped(data):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("weights.bin", random.Random(0).randbytes(9000))
        archive.writestr("logs/0.log", data)
    return packed.getvalue()


def tarred(data):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        member = tarfile.TarInfo("0.log")
        member.size = len(data)
        archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def explained(folder, content):
    (folder / "log").write_bytes(content if isinstance(content, bytes) else content.encode())
    return explain_file(str(folder / "log"))


@pytest.mark.parametrize("pack", [bz2.compress, lzma.compress, zipped, tarred, lambda data: zipped(tarred(data))])
def test_an_archive_is_opened(tmp_path, pack):
    assert explained(tmp_path, pack(log("starting", OOM).encode())).evidence == OOM


EXPORTS = {
    "cloudwatch": lambda lines: {"events": [{"timestamp": at, "message": line} for at, line in enumerate(lines)]},
    "insights": lambda lines: {"results": [[{"field": "@message", "value": line}] for line in lines]},
    "newest first": lambda lines: [{"textPayload": line, "timestamp": str(at)} for at, line in enumerate(lines)][::-1],
}


@pytest.mark.parametrize("indent", [None, 4])
@pytest.mark.parametrize("export", EXPORTS)
def test_a_platforms_json_reads_as_its_text(tmp_path, export, indent):
    lines = [LINES["missing-module"], STEP, *['é "noise"'] * 9000, *TRACEBACK, MISTAKE]
    assert explained(tmp_path, json.dumps(EXPORTS[export](lines), indent=indent)).evidence == f"{MY_FRAME}\n{MISTAKE}"


def test_text_among_json_lines_is_read(tmp_path):
    assert explained(tmp_path, log('{"message": "starting"}', f"[rank0]: {OOM}")).cause == "gpu-oom"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (gzip.compress(b"\n"), "is empty"),
        (random.Random(1).randbytes(5000), "is not text"),
        (zipped(b"text")[:-30], "is not text"),
    ],
    ids=["empty", "empty when unpacked", "binary", "half a zip"],
)
def test_a_file_that_could_not_be_read_is_not_called_free_of_errors(tmp_path, content, words):
    assert words in explained(tmp_path, content).summary


def test_a_100_mb_line_is_read_in_bounded_memory():
    writer = f"import sys; [sys.stdout.write('x' * 10**6 + {OOM!r} * (n == 50)) for n in range(100)]"
    done = run("sh", "-c", '"$0" -c "$1" | (ulimit -d 80000; "$0" -m rlboot explain - --json)', sys.executable, writer)
    assert json.loads(done.stdout)["cause"] == "gpu-oom"
    assert len(done.stdout) < 2000


NEEDS_THE_HOST = pytest.mark.skipif(sys.version_info < (3, 11), reason="rlbake needs Python 3.11")


@pytest.mark.parametrize("program", [rlboot, pytest.param(rlbake, marks=NEEDS_THE_HOST)])
def test_both_commands_explain_and_exit_0_either_way(program):
    failed, healthy = (program("explain", "-", "--json", input=text) for text in (OOM, "all is well"))
    assert failed.returncode == 0
    assert healthy.returncode == 0
    assert json.loads(failed.stdout).items() >= {"cause": "gpu-oom", "evidence": OOM}.items()
    assert json.loads(healthy.stdout)["cause"] is None
    assert "unknown" in program("explain", "-", input="").stdout
    assert program("explain", "/nowhere").returncode == 64


def test_a_trl_job_outlives_an_early_error_and_its_own_are_known(tmp_path):
    def cause(*lines):
        (tmp_path / "log").write_text("\n".join(lines))
        return json.loads(rlboot("explain", "--json", tmp_path / "log").stdout)["cause"]

    early, step = LINES["hub-access"], "{'loss': '0.1', 'reward': '0.2', 'reward_std': '0.1', 'epoch': '0.1'}"
    assert cause(early) == "hub-access"
    assert cause(early, step) is None
    assert (
        cause("[rank0]: ValueError: generation_batch_size (6) must be divisible by num_generations (8).")
        == "batch-arithmetic"
    )
