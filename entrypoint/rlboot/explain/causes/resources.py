"""Something ran out: memory, disk, time or one of the kernel's limits."""

from rlboot.explain.causes.model import Sign, cause

CAUSES = (
    cause(
        "shm-too-small",
        "/dev/shm is too small.",
        "Raise --shm-size, or on Kubernetes mount a memory-backed volume at /dev/shm.",
        "Error while creating shared memory segment",
        "failed to extend /dev/shm",
        "exceeds /dev/shm size",
        Sign("Bus error", near=r"DataLoader|shared memory|\bshm\b|worker"),
        Sign("No space left on device", near=r"/dev/shm|/torch_\d+|shared memory"),
    ),
    cause(
        "disk-full",
        "A disk is full.",
        "Give the nodes more disk, or keep fewer checkpoints with trainer.max_actor_ckpt_to_keep.",
        "No space left on device",
        "Disk quota exceeded",
        "Local disk is full",
        "PytorchStreamWriter failed writing file",
        kills_nodes=True,
    ),
    cause(
        "open-files",
        "A process ran out of file descriptors.",
        "Raise the container's limit: --ulimit nofile=65536.",
        Sign("Too many open files", unless="can cause fd limit errors"),  # vLLM's warning of a low limit
        kills_nodes=True,
    ),
    cause(
        "locked-memory",
        "InfiniBand or EFA could not lock enough memory.",
        "Lift the limit: --ulimit memlock=-1 with Docker, --propagate=NONE with Slurm, IPC_LOCK on Kubernetes.",
        *(
            Sign(call, near=r"Cannot allocate memory")
            for call in ("ibv_reg_mr", "ibv_create_cq", "ibv_create_qp", "fi_mr_reg", "Unable to register memory")
        ),
        "Failed to register mr [-12]",  # EFA's driver, in dmesg
        is_survivable=True,
    ),
    cause(
        "thread-limit",
        "A node reached its limit on threads.",
        "Raise `ulimit -u` or the container's pids limit.",
        Sign("Resource temporarily unavailable", near=r"pthread_create|thread: Resource"),
        "libgomp: Thread creation failed",
        "can't start new thread",
        kills_nodes=True,
    ),
    cause(
        "host-oom",
        "A node ran out of main memory.",
        "Use nodes with more RAM, or offload less. Memory use peaks while a checkpoint is saved.",
        "killed due to the node running low on memory",
        "killed due to memory pressure",
        Sign("oom-kill", unless=r"oom-kill(er)?-disable"),
        "oom_kill event",
        Sign("OOMKilled", unless=r"OOMKilled\W+false"),
        "DefaultCPUAllocator: can't allocate memory",
        "Memory cgroup out of memory",
        "Out of memory: Killed process",
        kills_nodes=True,
    ),
    cause(
        "pod-evicted",
        "Kubernetes evicted the pod.",
        "Request as much as the pod uses of the resource that the message names. Keep checkpoints and caches on a"
        " volume.",
        "The node was low on resource",
        "ephemeral local storage usage exceeds",
        "exceeded its local ephemeral storage limit",
        "Usage of EmptyDir volume",
        kills_nodes=True,
    ),
    cause(
        "time-limit",
        "The job reached Slurm's time limit.",
        "Ask for more time, or resume from the last checkpoint.",
        Sign("DUE TO TIME LIMIT", near=r"CANCELLED AT"),
        kills_nodes=True,
    ),
    cause(
        "kv-cache-too-small",
        "The rollout engine has too little memory left for its KV cache.",
        "Set rollout.max_model_len to the prompt plus response length, or RAISE rollout.tensor_model_parallel_size or"
        " rollout.gpu_memory_utilization. TRL's are --vllm_max_model_length, --vllm_tensor_parallel_size and"
        " --vllm_gpu_memory_utilization.",
        "No available memory for the cache blocks",
        "larger than the available KV cache memory",
        "tokens that can be stored in KV cache",
        "Not enough memory. Please try to increase --mem-fraction-static",
        Sign("out of memory. Try to lower your batch size", must_be_raised=True),
    ),
    cause(
        "gpu-oom",
        "A GPU ran out of memory.",
        "If the engine was starting or waking, LOWER rollout.gpu_memory_utilization."
        " Otherwise lower the micro batch or the token budget, or offload.",
        "CUDA out of memory",
        "HIP out of memory",
        Sign("out of memory", near=r"cumem_allocator|CUresult error|(CUDA|HIP)( driver)? ?(error|failure)|\[CUDA\]"),
        "Failed to CUDA calloc",
        "on startup is less than desired GPU memory utilization",
        Sign("CUBLAS_STATUS_ALLOC_FAILED", must_be_raised=True),
    ),
)
