"""Turn the arguments that a script gave the trainer into those that it runs with, or into a refusal."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from rlboot.specs.findings import NOT_CHECKED, Finding, problem, refusal, warning
from rltrain.plan import Plan
from rltrain.verl import defaults, rehearsal, rules
from rltrain.verl.checkpoints import export, keeper, owner, resume
from rltrain.verl.cluster_view import ClusterView
from rltrain.verl.config import Config
from rltrain.verl.run import VerlRun
from rltrain.verl.source import SUPPORTED_VERSION, Verl


@dataclass(frozen=True)
class Stage:
    name: str  # in RLBOOT_SKIP
    apply: Callable[[VerlRun], Iterable[Finding]]
    is_required: bool = False  # if it raises, the job is refused
    holds_for_any_verl: bool = False


def _rules(run: VerlRun) -> list[Finding]:
    return rules.apply(rehearsal.real_run(run))


_STAGES = (
    Stage("defaults", defaults.shape),
    Stage("shrink", rehearsal.reset_parallelism),
    Stage("", _rules),
    Stage("shrink", rehearsal.shrink, is_required=True),
    Stage("defaults", defaults.hydra_run_dir),
    Stage("defaults", defaults.saving),
    Stage("export", export.check),
    Stage("keeper", keeper.install_callback),
    Stage("resume", owner.refuse_mixed_runs, holds_for_any_verl=True),
    Stage("resume", resume.prepare, is_required=True),
    Stage("keeper", keeper.check_disks),
)


def make(arguments: Sequence[str], verl: Verl, cluster: ClusterView) -> Plan:
    run = VerlRun(Config(arguments, verl.folder), verl, cluster)
    if not cluster.nodes and run.config["trainer.n_gpus_per_node"] in (0, ""):
        reason = "The script counts the GPUs itself, and finds none here."
        return Plan(arguments, (Finding(NOT_CHECKED, reason, "Use $RLBOOT_GPUS_PER_NODE."),), is_checked=False)
    findings: list[Finding] = []
    if verl.version != SUPPORTED_VERSION:
        message = f"The checks are written for verl {SUPPORTED_VERSION}. This is {verl.version}, so they only warn."
        findings.append(warning(message))
    for stage in (stage for stage in _STAGES if stage.name not in cluster.skip):
        named = [replace(finding, check=finding.check or stage.name) for finding in _guarded(stage, run)]
        findings += [_apply_waivers(finding, stage, run) for finding in named]
        if refusal(findings):
            return Plan(arguments, tuple(findings))
    return Plan(run.config.arguments, tuple(findings), export.plan(run), reports_saves=resume.reports_saves(run))


def _guarded(stage: Stage, run: VerlRun) -> Iterable[Finding]:
    """A stage that raises must not stop the others."""
    try:
        yield from stage.apply(run)
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).strip()[-300:]}"
        message = f"rlboot's `{stage.name or 'rules'}` step failed: {cause}"
        yield problem(message, "Check the nodes' disks, and any setting that it names.", is_certain=stage.is_required)


def _apply_waivers(finding: Finding, stage: Stage, run: VerlRun) -> Finding:
    """A problem is only a warning if RLBOOT_SKIP names its check, or if this verl may have other rules."""
    is_in_doubt = run.verl.version != SUPPORTED_VERSION and not stage.holds_for_any_verl
    return finding.waived() if is_in_doubt or finding.check in run.cluster.skip else finding
