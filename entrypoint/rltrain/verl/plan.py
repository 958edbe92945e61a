"""From the arguments that a script gave the trainer to those that it gets, or to the reasons why not."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from rlboot.specs.findings import NOT_CHECKED, Finding, problem, refusal, warning
from rltrain.plan import Plan
from rltrain.verl import defaults, rehearsal, rules, wandb_login
from rltrain.verl.checkpoints import export, keeper, owner, resume
from rltrain.verl.config import Config
from rltrain.verl.job import Job
from rltrain.verl.place import Place
from rltrain.verl.source import READ, Verl


@dataclass(frozen=True)
class Stage:
    name: str  # in RLBOOT_SKIP
    run: Callable[[Job], Iterable[Finding]]
    is_vital: bool = False  # if it breaks, the job must not go on without it
    holds_for_any_verl: bool = False


def _rules(job: Job) -> list[Finding]:
    return rules.apply(rehearsal.paid_job(job))


_STAGES = (
    Stage("defaults", defaults.shape),
    Stage("defaults", wandb_login.pass_on),
    Stage("shrink", rehearsal.undivided),
    Stage("", _rules),
    Stage("shrink", rehearsal.shrink, is_vital=True),
    Stage("defaults", defaults.hydras_folder),
    Stage("defaults", defaults.saving),
    Stage("resume", owner.refuse_a_clash, holds_for_any_verl=True),
    Stage("resume", resume.prepare, is_vital=True),
    Stage("keeper", keeper.enlist),
    Stage("export", export.remarks),
)


def make(arguments: Sequence[str], verl: Verl, place: Place) -> Plan:
    job = Job(Config(arguments, verl.folder), verl, place)
    if not place.nodes and job.config["trainer.n_gpus_per_node"] in (0, ""):
        reason = "The script counts the GPUs itself, and finds none here."
        return Plan(arguments, (Finding(NOT_CHECKED, reason, "Use $RLBOOT_GPUS_PER_NODE."),), is_checked=False)
    findings: list[Finding] = []
    if verl.version != READ:
        findings.append(warning(f"The rules are those of verl {READ}. This is {verl.version}, so they only warn."))
    for stage in (stage for stage in _STAGES if stage.name not in place.skip):
        findings += [
            _heeded(replace(each, check=each.check or stage.name), stage, job) for each in _guarded(stage, job)
        ]
        if refusal(findings):
            return Plan(arguments, tuple(findings))
    return Plan(job.config.arguments, tuple(findings), None if "export" in place.skip else export.plan(job))


def _guarded(stage: Stage, job: Job) -> Iterable[Finding]:
    """One that breaks must not take the others with it."""
    try:
        yield from stage.run(job)
    except Exception as error:
        message = f"rlboot's `{stage.name or 'rules'}` step broke: {type(error).__name__}: {str(error).strip()[-300:]}"
        yield problem(message, "Check the nodes' disks, and that setting.", is_certain=stage.is_vital)


def _heeded(finding: Finding, stage: Stage, job: Job) -> Finding:
    """A problem is only a warning if the user waved it aside, or if this verl may have other rules."""
    is_in_doubt = job.verl.version != READ and not stage.holds_for_any_verl
    return finding.waived() if is_in_doubt or finding.check in job.place.skip else finding
