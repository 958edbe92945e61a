"""Errors from the GPUs, other than a lack of memory."""

from rlboot.explain.causes.model import Sign, cause

CAUSES = (
    cause(
        "no-gpu-visible",
        "No GPU is visible to the job.",
        "Pass GPUs to the container (--gpus all), and check CUDA_VISIBLE_DEVICES.",
        Sign("No CUDA GPUs are available", must_be_raised=True),
        Sign("Found no NVIDIA driver", must_be_raised=True),
        Sign("Total available GPUs", near=r"Total available GPUs 0(\.0)? "),
        Sign("RuntimeError: Failed to infer device type", must_be_raised=True),
        "no GPUs found",
        is_survivable=True,
    ),
    cause(
        "gpu-assignment",
        "Two ranks were given the same GPU, or one was given a GPU that is not there.",
        "Start no more ranks on a node than it has GPUs, give a vLLM server GPUs of its own, and leave"
        " CUDA_VISIBLE_DEVICES to the launcher.",
        "Duplicate GPU detected",
        Sign("CUDA error: invalid device ordinal", must_be_raised=True),
        "same CUDA device for multiple distinct roles",
    ),
    cause(
        "gpu-busy",
        "Another process is using the GPU.",
        "Look for processes that an earlier run left with nvidia-smi. A GPU in exclusive mode cannot hold both"
        " trainer and engine.",
        Sign("busy or unavailable", must_be_raised=True),
        Sign("The memory capacity is unbalanced", must_be_raised=True),
        Sign("Error in memory profiling", must_be_raised=True),
        is_survivable=True,
    ),
    cause(
        "gpu-peer-access",
        "Two GPUs of one node cannot reach each other's memory.",
        "Set NCCL_P2P_DISABLE=1. If that is not enough, set NCCL_SHM_DISABLE=1 too. Both cost speed.",
        Sign("peer access is not supported between these two devices", unless="NCCL INFO"),
        is_survivable=True,
    ),
    cause(
        "cuda-ipc-denied",
        "The container does not let processes share GPU memory, as the update of the engine's weights does.",
        "Take expandable_segments:True out of PYTORCH_CUDA_ALLOC_CONF, or give the container SYS_PTRACE.",
        "pidfd_getfd: Operation not permitted",
        "does not support the pidfd_",
    ),
    cause(
        "expandable-segments",
        "The rollout engine's sleep mode does not work with torch's expandable segments.",
        "Take expandable_segments:True out of PYTORCH_CUDA_ALLOC_CONF and PYTORCH_ALLOC_CONF.",
        Sign("Expandable segments are not compatible with memory pool", must_be_raised=True),
        Sign("TorchMemorySaver is disabled for the current process", must_be_raised=True),
    ),
    cause(
        "nan-probabilities",
        "The model's output is not finite, so no token can be sampled.",
        "Train in bfloat16, not float16. If the run diverged, resume from an earlier checkpoint with a lower"
        " learning rate.",
        "probability tensor contains either",
    ),
    cause(
        "cuda-illegal-access",
        "A GPU kernel used memory that it does not own.",
        "Run with CUDA_LAUNCH_BLOCKING=1 to find the kernel. If it is the engine's, try rollout.enforce_eager=True"
        " or another attention backend. If it is always on one GPU, replace that machine.",
        "an illegal memory access was encountered",
        "CUDA error: misaligned address",
        "Memory access fault by GPU node",
    ),
    cause(
        "cuda-assert",
        "A GPU kernel failed an assertion, most often on an index that is out of range.",
        "Check that token ids fit the model's vocabulary, and lengths its positions. CUDA_LAUNCH_BLOCKING=1 shows"
        " the call.",
        Sign("] Assertion `", near=r"block: \[.*thread: \["),
        "device-side assert triggered",
    ),
    cause(
        "cuda-launch-failure",
        "A GPU kernel crashed.",
        "If it is always on one GPU, look for an Xid in the host's dmesg, and replace that machine. Otherwise run with"
        " CUDA_LAUNCH_BLOCKING=1 to find the kernel.",
        "unspecified launch failure",
        "an illegal instruction was encountered",
    ),
    cause(
        "custom-all-reduce",
        "The rollout engine's own all-reduce kernel failed.",
        "Take expandable_segments:True out of PYTORCH_CUDA_ALLOC_CONF, or give the engine disable_custom_all_reduce.",
        Sign("custom_all_reduce.cuh:", near="Failed: Cuda error"),
    ),
    cause(
        "cuda-after-fork",
        "A process used CUDA and then forked, so its child cannot use CUDA.",
        "Start children with spawn: for vLLM, set VLLM_WORKER_MULTIPROC_METHOD=spawn. Keep CUDA out of data loaders.",
        Sign("Cannot re-initialize CUDA in forked subprocess", must_be_raised=True),
        is_survivable=True,
    ),
)
