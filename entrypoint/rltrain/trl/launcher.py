"""Between torchrun's command line and its ranks: fill in what is missing, and refuse what cannot work."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from rlboot.specs import launch
from rlboot.specs.findings import DEFAULT, NOT_CHECKED, REHEARSAL, Finding
from rlboot.specs.launch import Launch
from rlboot.specs.settings import Settings
from rltrain.trl import rules
from rltrain.trl.flags import Flags

_ON_CPUS = {"use_cpu": True, "bf16": False, "ddp_backend": "gloo", "use_vllm": False}


def prepare(torchruns: Sequence[str], trainers: Sequence[str]) -> list[str]:
    """Takes the two programs' arguments, and returns more for the trainer. A job that is refused ends here."""
    env, settings = os.environ, Settings.read(os.environ)
    added: list[Finding] = []
    try:
        flags = Flags(trainers)
        added = list(_additions(flags, env, settings))
        here, ranks = _sizes(Flags(torchruns), env)
        job = rules.Job(flags, ranks, env, here)
        found = [each.waived() if each.check in settings.skip else each for each in rules.apply(job)]
        result = Launch((*added, *found))
    except Exception as error:  # such as a value of a kind that the trainer has better words for
        result = Launch((*added, Finding(NOT_CHECKED, f"Could not read the flags: {error}")), is_checked=False)
    if refusal := result.announce(Path(env[launch.VARIABLE])):
        sys.stderr.flush()
        os._exit(refusal.exit_code)  # this early, SystemExit is a fatal error
    return [finding.message for finding in added]


def _additions(flags: Flags, env: Mapping[str, str], settings: Settings) -> Iterator[Finding]:
    wanted: dict[str, object] = {"output_dir": settings.model_dir}  # TRL's script saves the final model there
    if url := env.get("RLBOOT_VLLM_URL"):
        wanted |= {"use_vllm": True, "vllm_mode": "server", "vllm_group_port": settings.sync_port}
        wanted |= {} if "vllm_server_host" in flags or "vllm_server_port" in flags else {"vllm_server_base_url": url}
    for key in (key for key in wanted if key not in flags):
        yield Finding(DEFAULT, flags.put(key, wanted[key]))
    for key, value in _ON_CPUS.items() if settings.rehearse else ():
        if flags.text(key).lower() != str(value).lower():
            yield Finding(REHEARSAL, flags.put(key, value))


def _sizes(torchrun: Flags, env: Mapping[str, str]) -> tuple[int, int]:
    """The ranks on this node, and on all. torchrun's own flags win, but may be words such as `auto`."""
    planned = {"nproc_per_node": env["PET_NPROC_PER_NODE"], "nnodes": env["PET_NNODES"]}
    given = {key: torchrun.text(key) if torchrun.text(key).isdecimal() else planned[key] for key in planned}
    here, nodes = map(int, given.values())
    return here, int(env["RLBOOT_TRAINER_RANKS"]) if given == planned else here * nodes
