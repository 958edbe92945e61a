"""Lines in the words of the libraries that print them, and logs made of them."""

from rlboot.explain.explainer import Explainer

ACTOR = "\x1b[36m(WorkerDict pid=7, ip=192.0.2.2)\x1b[0m "
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
SHARD = "FileNotFoundError: [Errno 2] No such file or directory: '/c/actor/model_world_size_8_rank_5.pt'"
NO_GCS = "rpc_client.h:153: Failed to connect to GCS at address 192.0.2.1:6379 within 5 seconds."
CRASH = "Error executing job with overrides: ['a=1']"
FINISH = "'Final validation metrics: None'"
STEP = "step:1 - critic/score/mean:0.5"
MISTAKE = "KeyError: 'answer'"
MY_FRAME = 'File "/code/reward.py", line 12, in parse'
TRACEBACK = [
    "Traceback (most recent call last):",
    f"  {MY_FRAME}",
    "    return row[name]",
    '  File "/v/lib/python3.11/site-packages/pandas/frame.py", line 3, in __getitem__',
    "    raise KeyError(key)",
]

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
    "efa-fork": "For the libfabric EFA provider to work safely when fork()",
    "fabric-setup": "NCCL WARN Call to ibv_modify_qp failed with error Invalid argument",
    "package-mismatch": "ImportError: cannot import name 'Sampler' from 'vllm.utils' (/v/vllm/utils.py)",
    "cuda-launch-failure": "RuntimeError: CUDA error: unspecified launch failure",
    "custom-all-reduce": "Failed: Cuda error /src/csrc/custom_all_reduce.cuh:9 'invalid argument'",
    "cuda-after-fork": "RuntimeError: Cannot re-initialize CUDA in forked subprocess.",
    "ray-agent-failed": "agent_manager.cc:9: The raylet exited immediately because one Ray agent failed",
    "node-lost": "The actor is dead because its node has died.",
    "server-unreachable": "ConnectionError: The vLLM server can't be reached at http://a:8000 after 240.0 seconds.",
    "fabric-error": "NCCL WARN NET/IB: Got completion from peer 10.0.0.2<4791> with status=12 opcode=0 vendor err 129",
    "collective-timeout": "[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=1)",
    "rendezvous-timeout": "DistNetworkError: The client socket has timed out after 9ms while trying to connect",
    "engine-timeout": "TimeoutError: RPC call to sample_tokens timed out.",
    "head-unreachable": NO_GCS,
    "ray-start-failed": "Exception: The current node timed out during startup.",
    "no-conda": "launch/conda.sh: line 5: conda: command not found",
    "no-slurm": "run.sh: 7: srun: not found",
}


def log(*texts, prefix=""):
    return "".join(f"{prefix}{line}\n" for text in texts for line in text.split("\n"))


def read(*texts, prefix=""):
    """Two explainers, which must agree: one has read the log line by line, and one at once."""
    by_line, at_once = Explainer(), Explainer()
    for line in log(*texts, prefix=prefix).splitlines(keepends=True):
        by_line.read(line.encode())
    at_once.read(log(*texts, prefix=prefix).encode())
    return by_line, at_once
