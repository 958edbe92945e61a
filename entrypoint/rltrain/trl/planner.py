"""TRL, as the launcher sees it. The process that it starts is torchrun, whose arguments end with the trainer's."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rlboot.specs.events import Exported, NotExported
from rlboot.specs.findings import DEFAULT, NOT_CHECKED, REHEARSAL, Finding, problem, refusal
from rlboot.specs.settings import Settings
from rlboot.util.files import write_error
from rltrain.hook import TRL_MODULES
from rltrain.plan import Plan
from rltrain.trl import mirror, rules, sizing
from rltrain.trl.flags import Flags
from rltrain.trl.run import TrlRun

_ON_CPUS = {"use_cpu": True, "bf16": False, "ddp_backend": "gloo", "use_vllm": False}
_STOCK_SCRIPT = TRL_MODULES[0]


class TrlPlanner:
    def only_prints(self, arguments: Sequence[str]) -> bool:
        return "--help" in arguments or "-h" in arguments

    def plan(self, program: str, arguments: Sequence[str]) -> Plan:
        env, settings = os.environ, Settings.read(os.environ)
        at = next(place for place, word in enumerate(arguments) if word in TRL_MODULES)
        torchrun, flags, is_the_recipe = (
            Flags(arguments[:at]),
            Flags(arguments[at + 1 :]),
            arguments[at] != _STOCK_SCRIPT,
        )
        added = list(_additions(flags, env, settings))
        completed = [*arguments, *(finding.message for finding in added)]
        try:
            here, ranks = _sizes(torchrun, env)
            job = TrlRun(flags, ranks, env, here)
            for flag, finding in sizing.fit(job) if is_the_recipe and "defaults" not in settings.skip else ():
                completed.append(flag)
                added.append(finding)
            found = rules.apply(job)
        except Exception as error:  # such as a value of a kind that the trainer has better words for
            return Plan(completed, (*added, _unread(error)), is_checked=False)
        export = None
        if torchrun.text("node_rank", env["PET_NODE_RANK"]) == "0" and "export" not in settings.skip:
            export = SavedModel(settings.model_dir if is_the_recipe else Path(flags.text("output_dir")))
            found += export.problems() if "RLBOOT_CHECK" not in env else ()
        if settings.checkpoint_uri and "RLBOOT_CHECK" not in env and not refusal(found):
            found += mirror.restore(settings.checkpoint_uri, flags, is_the_recipe=is_the_recipe)
        findings = (*added, *(each.waived() if each.check in settings.skip else each for each in found))
        return Plan(completed, findings, export, reports_saves=is_the_recipe)

    def as_written(self, arguments: Sequence[str], reason: str) -> Plan:
        return Plan(arguments, (_unread(reason),), is_checked=False)


@dataclass(frozen=True)
class SavedModel:
    """TRL's rank 0 writes the model itself, so the launcher only looks for it."""

    folder: Path

    def problems(self) -> Iterator[Finding]:
        if error := write_error(self.folder):
            message = f"The model could not be saved in {self.folder}: {error}."
            yield replace(problem(message, "Mount a writable folder there, or set RLBOOT_MODEL_DIR."), check="export")

    def run(self) -> Exported | NotExported:
        if any((self.folder / name).exists() for name in ("config.json", "adapter_config.json")):
            return Exported(str(self.folder))
        fix = "See the trainer's output. RLBOOT_SKIP=export accepts a job with no model."
        return NotExported(f"the trainer left none in {self.folder}", fix, was_due=True)


def _unread(reason: object) -> Finding:
    return Finding(NOT_CHECKED, f"Could not read the flags: {reason}")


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
