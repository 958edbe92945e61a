"""Fixes for any node: its limits, folders, network and memory."""

import math
import os
import resource
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from rlboot.platforms import sagemaker
from rlboot.preflight.fixes.base import Change, Fix, local_temp, spare_folder
from rlboot.specs.facts import MIB, SMALLEST_SHM
from rlboot.state import Attempt
from rlboot.system import network, ray_traces, resources

_OPEN_FILES = 65536
_LEAST_ROOM_AT_HOME = 1024 * MIB  # Apptainer's --writable-tmpfs has 64 MiB
_MOUNTS = Path("/proc/self/mounts")
_LONGEST_RAY_FOLDER = 32  # Ray adds about 70 bytes, and a socket's path holds 107
_LARGEST_OBJECT_STORE = 200 * 1000**3
_LARGEST_STORE_ON_DISK = 9 * 1000**3  # Ray refuses to put more than 10 GB there
_SHM_LEFT_FOR_NCCL = 2048 * MIB
_RAYS_LONGEST_TIMEOUT, _SECONDS_BETWEEN_RAYS_CHECKS = 60, 3
_SECONDS_FOR_A_VERDICT = 15
_SECONDS_FOR_A_RAYLET = 120


def _open_files(attempt: Attempt) -> Change | None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft >= _OPEN_FILES:
        return None
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, _OPEN_FILES), hard))
    if hard < _OPEN_FILES and not attempt.node.settings.rehearse:  # which has few workers
        return Change(f"warning: the hard limit is {hard}. If Ray runs out, pass --ulimit nofile={_OPEN_FILES}")
    return Change(f"raised the limit from {soft} to {min(hard, _OPEN_FILES)}") if soft < hard else None


def _interface(attempt: Attempt) -> Change | None:
    variables = ("NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME")
    unset = [name for name in variables if not attempt.env.get(name)]
    named = attempt.node.cluster.interface if unset == list(variables) else None
    interface = named if named in network.names() else network.holder_of(attempt.node.facts.address)
    if not unset or not interface:
        return None
    return Change(f"set {' and '.join(unset)} to {interface}", dict.fromkeys(unset, interface))


def _home(attempt: Attempt) -> Change | None:
    home = attempt.env.get("HOME", "")
    with suppress(OSError):
        if home:
            tempfile.TemporaryFile(dir=home).close()
            return _roomier_home(attempt, Path(home))
    spare = str(spare_folder(attempt, "home"))
    env = {"HOME": spare, "USER": attempt.env.get("USER") or f"uid{os.getuid()}"}  # torch asks who the user is
    if os.path.isdir(models := Path(home, ".cache/huggingface")) and "HF_HOME" not in attempt.env:  # noqa: PTH112
        env["HF_HOME"] = str(models)
    if os.path.isdir(packages := Path(home, ".local/lib")) and "PYTHONUSERBASE" not in attempt.env:  # noqa: PTH112
        env["PYTHONUSERBASE"] = str(packages.parent)
    return Change(f"{home or 'HOME'} is not writable, so HOME is now {spare}", env)


def _roomier_home(attempt: Attempt, home: Path) -> Change | None:
    with suppress(OSError):
        usage = shutil.disk_usage(home)  # some network disks report no size at all
        if usage.total and usage.free < _LEAST_ROOM_AT_HOME <= shutil.disk_usage(tempfile.gettempdir()).free:
            spare = spare_folder(attempt, "home")
            (spare / ".cache").mkdir(exist_ok=True)
            for path in (*home.glob("*"), *home.glob(".cache/*")):  # credentials, and whatever is mounted there
                if not os.path.lexists(spare / path.relative_to(home)):
                    (spare / path.relative_to(home)).symlink_to(path.absolute())
            note = f"{home} has only {usage.free // MIB} MiB free, so HOME is now {spare}, with links to its files"
            return Change(note, {"HOME": str(spare)})
    return None


def _hub_cache(attempt: Attempt) -> Change | None:
    """SageMaker's large volume has only /tmp and /opt/ml."""
    env, temp = attempt.env, local_temp()
    is_chosen = any(env.get(name) for name in ("HF_HOME", "XDG_CACHE_HOME"))
    if attempt.node.cluster.platform != sagemaker.PLATFORM.name or is_chosen or not temp:
        return None
    with suppress(OSError):
        home = Path(env.get("HOME", ""))
        if not (home / ".cache/huggingface").exists() and home.stat().st_dev != Path(temp).stat().st_dev:
            folder = f"{temp}/rlboot-huggingface"
            return Change(f"set HF_HOME to {folder}, on the instance's large volume", {"HF_HOME": folder})
    return None


def _temp_folder(attempt: Attempt) -> Change | None:
    with suppress(OSError):
        kinds = {Path(words[1]): words[2] for words in map(str.split, _MOUNTS.read_text(errors="replace").splitlines())}
        for folder in (Path(name).resolve() for name in (tempfile.gettempdir(), local_temp()) if name):
            if next((kinds[each] for each in (folder, *folder.parents) if each in kinds), None) == "tmpfs":
                return Change(
                    f"warning: {folder} is a tmpfs, so the caches, downloads and Ray's spilled objects that go there"
                    " take RAM. Mount a folder of the node's disk there"
                )
    return None


def _ray_folder(attempt: Attempt) -> Change | None:
    folder = ray_traces.folder(attempt.env)
    if len(bytes(folder)) <= _LONGEST_RAY_FOLDER and os.access(folder if folder.exists() else folder.parent, os.W_OK):
        return None
    spare = str(spare_folder(attempt, "ray", local_temp()))
    return Change(f"Ray cannot keep its sockets under {folder}, so it uses {spare}", {"RAY_TMPDIR": spare})


def _object_store(attempt: Attempt) -> Change | None:
    usual, shm = min(int(0.3 * resources.memory_limit()), _LARGEST_OBJECT_STORE), attempt.node.facts.shared_memory
    room = shm - min(shm // 2, _SHM_LEFT_FOR_NCCL)
    if room >= usual or any(name.startswith("RAY_DEFAULT_OBJECT_STORE_") for name in attempt.env):
        return None
    if shm < SMALLEST_SHM:
        size = min(usual, _LARGEST_STORE_ON_DISK)
        note = f"/dev/shm has only {shm // MIB} MiB, so Ray keeps its objects on disk, which is slow. Raise --shm-size"
        return Change(f"warning: {note}", ray_options=(f"--object-store-memory={size}",))
    return Change(f"{room // MIB} MiB, so that it fits /dev/shm", ray_options=(f"--object-store-memory={room}",))


def _cpus(attempt: Attempt) -> Change | None:
    real, needed = resources.usable_cpus(), attempt.node.trainer.cpus_needed(attempt.node.facts.ray_gpus)
    if real >= needed:
        return None
    return Change(
        f"Ray gets {needed} logical CPUs on {real} real ones, since with fewer the trainer would wait for ever",
        {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"},  # or one idle worker for each
        ray_options=(f"--num-cpus={needed}",),
    )


def _ray_timeouts(attempt: Attempt) -> Change | None:
    """Left alone, Ray declares a node dead or drops its connections while rlboot is still waiting for it."""
    seconds = math.ceil(max(attempt.node.settings.lost_timeout, _RAYS_LONGEST_TIMEOUT)) + _SECONDS_FOR_A_VERDICT
    wanted = {
        "RAY_health_check_failure_threshold": math.ceil(seconds / _SECONDS_BETWEEN_RAYS_CHECKS),
        "RAY_gcs_rpc_server_reconnect_timeout_s": seconds,
        "RAY_grpc_keepalive_timeout_ms": 1000 * seconds,
        "RAY_grpc_client_keepalive_timeout_ms": 1000 * max(seconds, 120),
        "RAY_raylet_start_wait_time_s": _SECONDS_FOR_A_RAYLET,
    }
    env = {name: str(value) for name, value in wanted.items() if not attempt.env.get(name)}
    return Change(f"Ray waits at least {seconds} s for a silent node: set {', '.join(env)}", env) if env else None


FIXES = (
    Fix("open-files", f"Raises the limit on open files to {_OPEN_FILES}.", _open_files),
    Fix("interface", "Points NCCL and Gloo at the interface that reaches the other nodes.", _interface),
    Fix("home", "Replaces a HOME that cannot be written, or has less than 1 GiB free.", _home),
    Fix("hub-cache", "On SageMaker, moves Hugging Face's cache to the large volume, unless HOME has one.", _hub_cache),
    Fix("temp-folder", "Warns if the temporary folder is in RAM, as under Enroot.", _temp_folder),
    Fix(
        "ray-folder",
        "Moves Ray's folder when its path is too long for a socket, or is not writable.",
        _ray_folder,
        is_for_ray=True,
    ),
    Fix(
        "object-store",
        "Sizes Ray's object store to fit /dev/shm, and leaves room there for NCCL.",
        _object_store,
        is_for_ray=True,
    ),
    Fix("cpus", "Gives Ray the logical CPUs that the trainer needs to place its actors.", _cpus, is_for_ray=True),
    Fix(
        "ray-timeouts",
        "Makes Ray's timeouts for a silent node longer than `RLBOOT_LOST_TIMEOUT`.",
        _ray_timeouts,
        is_for_ray=True,
    ),
)
