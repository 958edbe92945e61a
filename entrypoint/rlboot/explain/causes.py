"""The known causes, as data. If several match, the first listed wins, so list a cause before its symptoms."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sign:
    """A phrase in a log that points to a cause. Matching ignores case."""

    phrase: str  # plain text
    near: str = ""  # a pattern that its line must match too
    unless: str = ""  # a pattern that its line must not match
    log_has: tuple[str, ...] = ()  # at least one of these phrases must appear in the log
    log_lacks: tuple[str, ...] = ()  # none of these phrases may appear in the log
    must_be_raised: bool = False  # ignore it in a warning, since programs also catch and log this error
    is_weak: bool = False  # often only a symptom, so any strong sign wins over it
    quotes_exception: bool = False  # it opens a traceback, whose last line is the better evidence


@dataclass(frozen=True)
class Cause:
    id: str
    summary: str
    fix: str
    signs: tuple[Sign, ...]
    is_survivable: bool  # a job can recover from it, so it is discounted once a training step follows
    kills_nodes: bool  # it can take a whole node down, so it explains the loss of one


def _cause(
    cause_id: str, summary: str, fix: str, *signs: Sign | str, is_survivable: bool = False, kills_nodes: bool = False
) -> Cause:
    as_signs = tuple(Sign(sign) if isinstance(sign, str) else sign for sign in signs)
    return Cause(cause_id, summary, fix, as_signs, is_survivable, kills_nodes)


_CACHE_PATH = r"/\.?triton([_-]?cache|/)|/\.aiter|aiter[\w/-]{0,30}/(jit|build)|inductor[_/]"
_CACHE_PATH += r"|torch_extensions|compile_cache"
_SHARD = r"_world_size_\d+_rank_\d+\.pt"
_CONNECTED = ("Connected to Ray cluster", "Started a local Ray instance", "critic/score/mean")
_JOINED = (*_CONNECTED, "Ray runtime started", "rlboot: Ray is up", "rlboot: Ray has")
_PEER_FAILED = ("Connection refused", "Connection reset by peer", "Connection closed by peer", "connect timeout")
_CONDAS_FILES = r"/(conda|mamba)\.sh\b|: activate: |(conda|forge)[^/ ]*/bin/(activate|conda)\b"


def _shell_error(phrase: str, near: str = "") -> Sign:
    """Without `set -e` a script goes on from one, and may fail for another reason."""
    return Sign(phrase, near, log_lacks=_CONNECTED, is_weak=True)


def _not_found(*commands: str) -> list[Sign]:
    """As bash and dash say it."""
    return [_shell_error(f" {name}: {words}") for name in commands for words in ("command not found", "not found")]


CAUSES = (
    _cause(
        "gpu-hardware",
        "A GPU has a hardware fault.",
        "Replace that machine, and resume.",
        "uncorrectable ECC error",
        "uncorrectable NVLink error",
        Sign("NVRM: Xid", unless=r"\): (13|31|43|45),"),  # a program causes those four, not the hardware
        "fallen off the bus",
        kills_nodes=True,
    ),
    _cause(
        "driver-too-old",
        "The host's NVIDIA driver is older than the image's CUDA.",
        "Use hosts with a newer driver (CUDA 13 needs 580), or an image for an older CUDA.",
        "NVIDIA driver on your system is too old",
        "unsatisfied condition: cuda>=",
        "PTX was compiled with an unsupported toolchain",
        "CUDA driver version is insufficient",
    ),
    _cause(
        "gpu-arch-unsupported",
        "The image has no kernels for this model of GPU.",
        "Use a GPU that `rlbake targets` lists for the image, or rebuild the extension for this GPU.",
        "no kernel image is available for execution on the device",
        "is not compatible with the current PyTorch installation",
        "hipErrorNoBinaryForGpu",
    ),
    _cause(
        "abi-mismatch",
        "A compiled extension was built for another version of torch.",
        "Install a build of the extension that matches the image's torch, or compile it in the image.",
        Sign("undefined symbol:", near=r"ImportError|OSError|symbol lookup error", must_be_raised=True),
    ),
    _cause(
        "ray-version-mismatch",
        "Nodes have different versions of Ray or Python.",
        "Run one image on every node, pinned by its digest.",
        "Version mismatch: The cluster was started with",
    ),
    _cause(
        "unknown-config-key",
        "The trainer does not know one of its settings.",
        "Remove or rename that key. If it exists already, drop its + prefix. Adding a + only delays the error.",
        "Could not override '",
        "Could not append to config",
        "is not in struct",
        Sign(
            "unexpected keyword argument", near=r"Config(\.__init__)?\(\)|verl\.[\w.]{0,40}config", must_be_raised=True
        ),
    ),
    _cause(
        "rocm-visibility",
        "The variables that select AMD GPUs contradict each other, or hide them all.",
        "Unset ROCR_VISIBLE_DEVICES, HIP_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES, and pass /dev/kfd and /dev/dri.",
        "No HIP GPUs are available",
        "HIP error: invalid device ordinal",
        "Please don't set ROCR_VISIBLE_DEVICES",
        "instead of ROCR_VISIBLE_DEVICES",
        "Please use the same HIP_VISIBLE_DEVICES",
    ),
    _cause(
        "shm-too-small",
        "/dev/shm is too small.",
        "Raise --shm-size, or on Kubernetes mount a memory-backed volume at /dev/shm.",
        "Error while creating shared memory segment",
        "failed to extend /dev/shm",
        "exceeds /dev/shm size",
        Sign("Bus error", near=r"DataLoader|shared memory|\bshm\b|worker"),
        Sign("No space left on device", near=r"/dev/shm|/torch_\d+|shared memory"),
    ),
    _cause(
        "disk-full",
        "A disk is full.",
        "Give the nodes more disk, or keep fewer checkpoints with trainer.max_actor_ckpt_to_keep.",
        "No space left on device",
        "Disk quota exceeded",
        "PytorchStreamWriter failed writing file",
        kills_nodes=True,
    ),
    _cause(
        "open-files",
        "A process ran out of file descriptors.",
        "Raise the container's limit: --ulimit nofile=65536.",
        Sign("Too many open files", unless="can cause fd limit errors"),  # vLLM's warning of a low limit
        kills_nodes=True,
    ),
    _cause(
        "locked-memory",
        "InfiniBand or EFA could not lock enough memory.",
        "Lift the limit: --ulimit memlock=-1 with Docker, --propagate=NONE with Slurm, IPC_LOCK on Kubernetes.",
        *(
            Sign(call, near=r"Cannot allocate memory")
            for call in ("ibv_reg_mr", "ibv_create_cq", "ibv_create_qp", "fi_mr_reg", "Unable to register memory")
        ),
        is_survivable=True,
    ),
    _cause(
        "thread-limit",
        "A node reached its limit on threads.",
        "Raise `ulimit -u` or the container's pids limit.",
        Sign("Resource temporarily unavailable", near=r"pthread_create|thread: Resource"),
        "libgomp: Thread creation failed",
        "can't start new thread",
        kills_nodes=True,
    ),
    _cause(
        "host-oom",
        "A node ran out of main memory.",
        "Use nodes with more RAM, or offload less. Memory use peaks while a checkpoint is saved.",
        "killed due to the node running low on memory",
        "killed due to memory pressure",
        Sign("oom-kill", unless=r"oom-kill(er)?-disable"),
        "oom_kill event",
        Sign("OOMKilled", unless=r"OOMKilled\W+false"),
        kills_nodes=True,
    ),
    _cause(
        "kv-cache-too-small",
        "The rollout engine has too little memory left for its KV cache.",
        "Set rollout.max_model_len to the prompt plus response length, or RAISE rollout.tensor_model_parallel_size or"
        " rollout.gpu_memory_utilization. TRL's are --vllm_max_model_length, --vllm_tensor_parallel_size and"
        " --vllm_gpu_memory_utilization.",
        "No available memory for the cache blocks",
        "larger than the available KV cache memory",
        "tokens that can be stored in KV cache",
        "Not enough memory. Please try to increase --mem-fraction-static",
    ),
    _cause(
        "gpu-oom",
        "A GPU ran out of memory.",
        "If the engine was starting or waking, LOWER rollout.gpu_memory_utilization."
        " Otherwise lower the micro batch or the token budget, or offload.",
        "CUDA out of memory",
        "HIP out of memory",
        Sign("out of memory", near=r"cumem_allocator|CUresult error|(CUDA|HIP) (error|failure)"),
        "on startup is less than desired GPU memory utilization",
    ),
    _cause(
        "jit-race",
        "Several processes compiled kernels into one folder at once.",
        "Keep kernel caches, such as TRITON_CACHE_DIR, on each node's own disk.",
        *(
            Sign(phrase, near=_CACHE_PATH, must_be_raised=True)
            for phrase in ("Directory not empty", "Stale file handle", "Device or resource busy", "FileNotFoundError")
        ),
    ),
    _cause(
        "checkpoint-incomplete",
        "Some of a checkpoint's shards are missing or truncated.",
        "Save to storage that all nodes share, and resume from the last complete checkpoint.",
        "failed finding central directory",
    ),
    # shards.py turns this into the one above when the log shows that the number of GPUs did not change.
    _cause(
        "checkpoint-world-size",
        "The checkpoint has no shards for this number of GPUs (world size).",
        "Resume on the number of GPUs that saved it, or merge its shards into a model and start from that.",
        Sign("FileNotFoundError", near=_SHARD),
    ),
    _cause(
        "missing-module",
        "A Python module is not installed.",
        "Add it to the image with `rlbake build --pip`.",
        Sign("ModuleNotFoundError: No module named", must_be_raised=True),
        is_survivable=True,
    ),
    _cause(
        "batch-arithmetic",
        "The batch sizes, the parallel sizes and the number of GPUs are incompatible.",
        "Change the size that the message names.",
        "must be divisible by minimal possible batch size",
        Sign("must be >= ", near=r"ppo_mini_batch_size"),
        Sign("Please set at least one of", near=r"micro_batch"),
        Sign("You have set both", near=r"micro_batch"),
        Sign("you must enable", near=r"use_remove_padding"),
        "not implemented pipeline_model_parallel_size",
        "expert_parallel_size must be equal",
        "must be divisible by ulysses_sp_size",
        "is not divisible by infer_world_size",
        "must be divisible by gpus_per_node",
        "must be divisible by tensor parallel size",
        "should be less than or equal to max_position_embeddings",
        "Field 'max_num_batched_tokens' is frozen",
        "is smaller than max_model_len",
        "must be a positive multiple of gen_batch_size",
        "data size must be divisible by force_group_size",
        "max_token_len must be greater than the sequence length",
        "Got mini_batch_size=",
        Sign("after normalization", near=r"should be larger than 0"),
        "only support equal chunk",
        "must be divisible by num_generations",
        "must be divisible by the global batch size",
        "must be divisible by the number of generations",
        # These assertions have no message, so their source is the only sign.
        Sign("micro_batch_size_per_gpu is not None", near=r"\bassert "),
        Sign("== self.config.rollout.log_prob_use_dynamic_bsz", near=r"\bassert "),
        Sign("ZeroDivisionError", log_has=("trainer_base.py",), log_lacks=("in compute_score",), is_weak=True),
    ),
    _cause(
        "prompt-too-long",
        "A prompt is longer than the trainer or the model allows.",
        "Set data.filter_overlong_prompts=True, or raise data.max_prompt_length.",
        "is larger than max_length=",
        "leaves no room to generate",
        "exceeds the model's maximum context length",
        "is longer than the model's context length",
        "Multimodal prompt produced",
    ),
    _cause(
        "reward-missing",
        "verl has no reward function for the data's data_source.",
        "Correct that column, or set reward.custom_reward_function.path. verl ignores it without the `reward.` prefix.",
        "Reward function is not implemented for data_source=",
    ),
    _cause(
        "wandb-login",
        "Weights & Biases has no API key.",
        "Set WANDB_API_KEY on every node, or WANDB_MODE=offline, or trainer.logger=[console].",
        "api_key not configured",
        "No API key configured",
    ),
    _cause(
        "hub-access",
        "A download from the Hugging Face Hub failed.",
        "Download the model or data set first and pass its path, or set HF_TOKEN on every node.",
        *(
            Sign(phrase, must_be_raised=True)
            for phrase in ("We couldn't connect to", "LocalEntryNotFoundError", "GatedRepoError")
        ),
        Sign("Client Error", near=r"\b(401|429) Client Error", unless="retrying", must_be_raised=True),
        is_survivable=True,
    ),
    _cause(
        "missing-file",
        "A file is missing on at least one node.",
        "Put that path on every node. For PPO, set critic.model.path too: it does not default to the actor's model.",
        Sign("Repo id must be in the form", near=r": '(/|\.|~|[^'/]*/[^'/]*/)"),
        Sign("Repo id must use alphanumeric chars", near=r": '(/|\.|~)"),
        Sign("FileNotFoundError", near=r"FileNotFoundError(: |\(.)", unless=r"/psm_|/mp-", must_be_raised=True),
        is_survivable=True,
    ),
    _cause(
        "no-gpu-visible",
        "No GPU is visible to the job.",
        "Pass GPUs to the container (--gpus all), and check CUDA_VISIBLE_DEVICES.",
        Sign("No CUDA GPUs are available", must_be_raised=True),
        Sign("Found no NVIDIA driver", must_be_raised=True),
        Sign("Total available GPUs", near=r"Total available GPUs 0(\.0)? "),
        "no GPUs found",
        is_survivable=True,
    ),
    _cause(
        "port-in-use",
        "A port was already in use.",
        "Run the job again: verl picks a free port and binds it later, so another process can take it first."
        " If you set ports yourself, make them all different.",
        *(
            Sign(phrase, unless=r"\bretry|trying (port|again)|\bwarning\b")
            for phrase in ("EADDRINUSE", "Address already in use", "server socket has failed to listen")
        ),
        is_survivable=True,
    ),
    _cause(
        "network-interface",
        "NCCL or Gloo chose an interface that does not reach the other nodes.",
        "Set GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME to one that does, or unset them so that rlboot chooses.",
        "Gloo connectFullMesh failed",
        "Unable to find address for:",
        "no socket interface found",
        Sign("Using the loopback address as fallback", log_has=_PEER_FAILED, is_weak=True),
        is_survivable=True,
    ),
    _cause(
        "reward-error",
        "The reward function raised an exception.",
        "Fix the function. verl drops every prompt for which it raises.",
        Sign("RewardLoopWorker.compute_score()", near=r"RayTaskError", is_weak=True, quotes_exception=True),
        is_survivable=True,
    ),
    _cause(
        "unschedulable",
        "The cluster has fewer GPUs or CPUs than the job asks for.",
        "Set trainer.nnodes=$RLBOOT_GPU_NODES and trainer.n_gpus_per_node=$RLBOOT_GPUS_PER_NODE.",
        "is less than total desired GPUs",
        Sign("No available node types can fulfill resource request", is_weak=True),
        is_survivable=True,
    ),
    _cause(
        "node-lost",
        "A node died.",
        "Replace the node, and resume. Its own log or the platform's events say why it died.",
        Sign("has been marked dead because the detector has missed too many heartbeats", is_weak=True),
        Sign("its node has died", is_weak=True),
    ),
    _cause(
        "fabric-error",
        "The network between the GPUs failed.",
        "Run the job again. If it comes back, check the links and adapters of the nodes that it names.",
        Sign("IBV_WC_RETRY_EXC_ERR", is_weak=True),
        Sign("Got completion from peer", near=r"NET/IB.*(error|status)", is_weak=True),
        Sign("completed with error", near=r"NET/OFI", is_weak=True),
        is_survivable=True,
    ),
    _cause(
        "server-unreachable",
        "TRL's trainer cannot reach its vLLM server.",
        "Set vllm_server_base_url to $RLBOOT_VLLM_URL, and read the server's own output.",
        Sign("The vLLM server can't be reached", is_weak=True),
    ),
    _cause(
        "collective-timeout",
        "A collective operation timed out, because a rank never reached it.",
        "Find the rank that is missing from the message. A reward function that hangs is a common reason."
        " With TRL, all ranks wait while rank 0 generates: if that is just slow, raise --ddp_timeout.",
        Sign("Watchdog caught collective operation timeout", is_weak=True),
        Sign("watchdog got stuck", is_weak=True),
        Sign("wait timeout after", is_weak=True),
    ),
    _cause(
        "head-unreachable",
        "A node cannot reach the head.",
        "Check the head's address, and that nodes have all TCP ports open to each other.",
        Sign("Failed to connect to GCS", log_lacks=_JOINED, is_weak=True),
        Sign("Unable to connect to GCS", log_lacks=_CONNECTED, is_weak=True),
    ),
    _cause(
        "no-conda",
        "The script uses conda, and the image has none.",
        "Remove the lines that set up or activate an environment, such as `conda activate` and `source …/conda.sh`:"
        " the image's Python is already on PATH. Add packages with `rlbake build --pip`.",
        *_not_found("conda", "mamba", "micromamba"),
        _shell_error("No such file", near=_CONDAS_FILES),
    ),
    _cause(
        "no-slurm",
        "The script calls Slurm, and the image has none of its commands.",
        "rlboot has already started Ray on every node. Remove the `scontrol` and `srun … ray start` lines, and run the"
        " trainer with no `srun` or `sbatch` before it. To run on Slurm, use `rlbake submit slurm`.",
        *_not_found("srun", "sbatch", "scontrol"),
    ),
)

BY_ID = {cause.id: cause for cause in CAUSES}
