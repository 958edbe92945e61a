"""Ray, the network, and scripts that expect another kind of cluster."""

from rlboot.explain.causes.model import Sign, cause

_CONNECTED = ("Connected to Ray cluster", "Started a local Ray instance", "critic/score/mean")
_JOINED = (*_CONNECTED, "Ray runtime started", "rlboot: Ray is up", "rlboot: Ray has")
_PEER_FAILED = ("Connection refused", "Connection reset by peer", "Connection closed by peer", "connect timeout")
_NCCL_FAILED = ("ncclSystemError", "ncclInternalError", "unhandled system error")
_CONDAS_FILES = r"/(conda|mamba)\.sh\b|: activate: |(conda|forge)[^/ ]*/bin/(activate|conda)\b"


def _shell_error(phrase: str, near: str = "") -> Sign:
    """Without `set -e` a script goes on from one, and may fail for another reason."""
    return Sign(phrase, near, log_lacks=_CONNECTED, is_weak=True)


def _not_found(*commands: str) -> list[Sign]:
    """As bash and dash say it."""
    return [_shell_error(f" {name}: {words}") for name in commands for words in ("command not found", "not found")]


CAUSES = (
    cause(
        "socket-path-too-long",
        "Ray's temporary folder has too long a path for a Unix socket.",
        "Set RAY_TMPDIR, or else TMPDIR, to a short path such as /tmp.",
        "AF_UNIX path length cannot exceed",
        Sign("AF_UNIX path too long", must_be_raised=True),
    ),
    cause(
        "working-dir-too-large",
        "The folder that Ray uploads with the job is too large.",
        "Keep models, data and checkpoints out of working_dir, or list them under the runtime environment's excludes.",
        Sign("Request Entity Too Large", log_has=("_ray_pkg_", "_upload_working_dir"), must_be_raised=True),
        Sign("exceeds the maximum size of", near=r"Package size", must_be_raised=True),
        is_survivable=True,
    ),
    cause(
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
    cause(
        "network-interface",
        "NCCL or Gloo chose an interface that does not reach the other nodes.",
        "Set GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME to one that does, or unset them so that rlboot chooses.",
        "Gloo connectFullMesh failed",
        "Unable to find address for:",
        "no socket interface found",
        Sign("Using the loopback address as fallback", log_has=_PEER_FAILED, is_weak=True),
        "No usable listening interface found",
        *(
            Sign(call, near=r"No route to host|Network is unreachable", unless="retrying")
            for call in ("socketStartConnect", "socketPollConnect", "Net : Connect to")
        ),
        Sign("Software caused connection abort", near="socketStartConnect", is_weak=True),
        Sign("Connect: exceeded timeouts", is_weak=True),
        Sign("returned Connection timed out, exceeded error retry count", is_weak=True),
        is_survivable=True,
    ),
    cause(
        "efa-fork",
        "A process that uses EFA forked, which libfabric does not allow by default.",
        "Set FI_EFA_FORK_SAFE=1 on every node, or RDMAV_FORK_SAFE=1 if the message names that.",
        "EFA provider to work safely when fork()",
    ),
    cause(
        "fabric-setup",
        "NCCL could not set up InfiniBand, RoCE or EFA.",
        "Pass the adapters to the container. Check NCCL_NET, NCCL_IB_HCA and NCCL_IB_GID_INDEX. EFA needs a security"
        " group that allows all traffic to and from itself.",
        Sign("Call to ibv_modify_qp failed", unless="NCCL INFO|timed out", is_weak=True),
        Sign("WARN Call to ibv_create_", is_weak=True),
        Sign("NET/OFI Unable to register memory", is_weak=True),
        Sign("NET/OFI Couldn't open", log_has=_NCCL_FAILED, is_weak=True),
        Sign("NET/OFI Creating new endpoint", near="failed", log_has=_NCCL_FAILED, is_weak=True),
        Sign("Try selecting NICs of only one link type", near="connect incompatible|Remote ", is_weak=True),
        Sign("WARN Error: network", near="not found", is_weak=True),
        Sign("Failed to initialize any NET plugin", is_weak=True),
        is_survivable=True,
    ),
    cause(
        "unschedulable",
        "The cluster has fewer GPUs or CPUs than the job asks for.",
        "Set trainer.nnodes=$RLBOOT_GPU_NODES and trainer.n_gpus_per_node=$RLBOOT_GPUS_PER_NODE.",
        "is less than total desired GPUs",
        Sign("No available node types can fulfill resource request", is_weak=True),
        is_survivable=True,
    ),
    cause(
        "ray-agent-failed",
        "One of Ray's agents died on a node, and took the node's raylet with it.",
        "Read dashboard_agent.log and runtime_env_agent.log in Ray's logs on that node. Common reasons are a port that"
        " is in use, a lack of memory, and a version of grpcio that Ray does not support.",
        Sign("The raylet exited immediately because", is_weak=True),
        kills_nodes=True,
    ),
    cause(
        "node-lost",
        "A node died.",
        "Replace the node, and resume. Its own log or the platform's events say why it died.",
        Sign("has been marked dead because the detector has missed too many heartbeats", is_weak=True),
        Sign("its node has died", is_weak=True),
        Sign("Owner's node has crashed", is_weak=True),
        Sign("Raylet is terminated", near="Termination is unexpected", is_weak=True),
    ),
    cause(
        "ray-start-failed",
        "Ray's own processes did not start on a node.",
        "Ray starts a worker for each CPU that it sees, so set ray_kwargs.ray_init.num_cpus to the number that the"
        " job may use. raylet.err in Ray's logs says more.",
        Sign("Failed to register worker", near=r"raylet", is_weak=True),
        Sign("The current node timed out during startup", is_weak=True),
        Sign("The current node has not been updated within", is_weak=True),
        is_survivable=True,
    ),
    cause(
        "fabric-error",
        "The network between the GPUs failed.",
        "Run the job again. If it comes back, check the links and adapters of the nodes that it names.",
        Sign("IBV_WC_RETRY_EXC_ERR", is_weak=True),
        Sign("Got completion from peer", near=r"NET/IB.*(error|status)", is_weak=True),
        Sign("Got completion with error", near=r"NET/IB", unless="NCCL INFO", is_weak=True),
        Sign("async fatal event", near=r"NET/IB", is_weak=True),
        Sign("completed with error", near=r"NET/OFI", is_weak=True),
        is_survivable=True,
    ),
    cause(
        "rendezvous-timeout",
        "The ranks did not all reach the address at which they meet.",
        "Check that every rank started, and that all of them can reach the address and port in the message. With TRL's"
        " vLLM server, that port is vllm_group_port.",
        Sign("The client socket has timed out after", near=r"Error: |\[E", is_weak=True),
        Sign("seconds waiting for clients", near=r"clients joined", is_weak=True),
        is_survivable=True,
    ),
    cause(
        "server-unreachable",
        "TRL's trainer cannot reach its vLLM server.",
        "Set vllm_server_base_url to $RLBOOT_VLLM_URL, and read the server's own output.",
        Sign("The vLLM server can't be reached", is_weak=True),
    ),
    cause(
        "collective-timeout",
        "A collective operation timed out, because a rank never reached it.",
        "Find the rank that is missing from the message. A reward function that hangs is a common reason."
        " With TRL, all ranks wait while rank 0 generates: if that is just slow, raise --ddp_timeout.",
        Sign("Watchdog caught collective operation timeout", is_weak=True),
        Sign("watchdog got stuck", is_weak=True),
        Sign("wait timeout after", is_weak=True),
        Sign("Timed out waiting", near=r"ms for (send|recv) operation", is_weak=True),
    ),
    cause(
        "engine-timeout",
        "A step of the rollout engine never finished.",
        "One of its workers hung or died, so read their output. If the step is only slow, raise"
        " VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS, or SGLang's watchdog_timeout.",
        Sign("TimeoutError: RPC call to", near="timed out", is_weak=True),
        Sign("Engine iteration timed out", is_weak=True),
        Sign("Watchdog timeout (self.watchdog_timeout=", unless="soft=True", is_weak=True),
    ),
    cause(
        "head-unreachable",
        "A node cannot reach the head.",
        "Check the head's address, and that nodes have all TCP ports open to each other.",
        Sign("Failed to connect to GCS", log_lacks=_JOINED, is_weak=True),
        Sign("Unable to connect to GCS", log_lacks=_CONNECTED, is_weak=True),
    ),
    cause(
        "no-conda",
        "The script uses conda, and the image has none.",
        "Remove the lines that set up or activate an environment, such as `conda activate` and `source …/conda.sh`:"
        " the image's Python is already on PATH. Add packages with `rlbake build --pip`.",
        *_not_found("conda", "mamba", "micromamba"),
        _shell_error("No such file", near=_CONDAS_FILES),
    ),
    cause(
        "no-slurm",
        "The script calls Slurm, and the image has none of its commands.",
        "rlboot has already started Ray on every node. Remove the `scontrol` and `srun … ray start` lines, and run the"
        " trainer with no `srun` or `sbatch` before it. To run on Slurm, use `rlbake submit slurm`.",
        *_not_found("srun", "sbatch", "scontrol"),
    ),
)
