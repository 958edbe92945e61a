"""Turn the arguments that a script gave the trainer into those that it runs with, or into a refusal."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from rlboot.specs.findings import NOT_CHECKED, Finding, problem, refusal
from rlboot.util.redaction import redacted
from rltrain.plan import Plan
from rltrain.verl import defaults, notice, rehearsal, rules, scope, sizing, support
from rltrain.verl.checkpoints import export, keeper, mirror, owner, resume
from rltrain.verl.cluster_view import ClusterView
from rltrain.verl.config import Config, DoesNotComposeError
from rltrain.verl.mains import Main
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


def _what_survives(run: VerlRun) -> Iterable[Finding]:
    is_seen = keeper.sees_every_save(run) or notice.is_installed(run) or keeper.is_watched(run)
    return mirror.check(run, sees_the_saves=is_seen)


_STAGES = (
    Stage("defaults", defaults.shape),
    Stage("defaults", defaults.of_the_backend),
    Stage("shrink", rehearsal.reset_parallelism),
    Stage("defaults", defaults.checkpoint_folder),
    Stage("resume", mirror.restore, is_required=True),
    Stage("defaults", sizing.keep_the_batch),
    Stage("defaults", sizing.fit),
    Stage("", _rules),
    Stage("shrink", rehearsal.require_a_recent_verl, holds_for_any_verl=True),
    Stage("shrink", rehearsal.shrink, is_required=True),
    Stage("defaults", defaults.hydra_run_dir),
    Stage("defaults", defaults.saving),
    Stage("export", export.check),
    Stage("keeper", keeper.install_callback),
    Stage("notice", notice.install),
    Stage("resume", owner.refuse_mixed_runs, holds_for_any_verl=True),
    Stage("resume", resume.prepare, is_required=True),
    Stage("keeper", keeper.check_disks),
    Stage("keeper", _what_survives),
)


def make(arguments: Sequence[str], verl: Verl, cluster: ClusterView, main: Main | None = None) -> Plan:
    try:
        run = VerlRun(Config(arguments, verl.folder), verl, cluster, main=main)
    except DoesNotComposeError as error:
        if main or "keys" in cluster.skip or _may_be_mounted(error, verl, cluster):
            raise  # for a main, Hydra has composed the settings already
        return Plan(arguments, (replace(_does_not_compose(error, verl), check="keys"),), is_checked=False)
    if not cluster.nodes and run.config["trainer.n_gpus_per_node"] in (0, ""):
        reason = "The script counts the GPUs itself, and finds none here."
        return Plan(arguments, (Finding(NOT_CHECKED, reason, "Use $RLBOOT_GPUS_PER_NODE."),), is_checked=False)
    if main and main.mentions("migrate_legacy_reward_impl"):
        run.config.follow_renamed_keys()
    findings = list(scope.describe(run))
    for stage in (stage for stage in _STAGES if stage.name not in cluster.skip):
        named = [replace(finding, check=finding.check or stage.name) for finding in _guarded(stage, run)]
        findings += [_apply_waivers(finding, stage, run) for finding in named]
        if refusal(findings):
            return Plan(arguments, tuple(findings), is_checked=verl.version == SUPPORTED_VERSION)
    return Plan(
        run.config.arguments,
        (*findings, *support.describe(run)),
        export.plan(run),
        is_checked=verl.version == SUPPORTED_VERSION,
        reports_saves=resume.reports_saves(run),
        watch=keeper.watcher(run),
    )


def _may_be_mounted(error: DoesNotComposeError, verl: Verl, cluster: ClusterView) -> bool:
    absent = [each for each in error.folders if not each.is_dir()]
    is_elsewhere = any(not (each.is_relative_to(verl.folder) or each.is_relative_to(Path.cwd())) for each in absent)
    return not cluster.nodes and bool(cluster.supplier or is_elsewhere)


def _does_not_compose(error: DoesNotComposeError, verl: Verl) -> Finding:
    fix = "Correct that file or name."
    if "config directory not found" in str(error):
        fix = f"Hydra looks for a relative --config-path in {verl.folder}/trainer. Make it absolute, as in $PWD/conf."
    return problem(f"Hydra cannot compose the settings: {error}", fix, "missing-file" if error.lacks_a_file else None)


def _guarded(stage: Stage, run: VerlRun) -> Iterable[Finding]:
    """A stage that raises must not stop the others."""
    try:
        yield from stage.apply(run)
    except Exception as error:
        cause = f"{type(error).__name__}: {redacted(str(error)).strip()[-300:]}"
        message = f"rlboot's `{stage.name or 'rules'}` step failed: {cause}"
        yield problem(message, "Check the nodes' disks, and any setting that it names.", is_certain=stage.is_required)


def _apply_waivers(finding: Finding, stage: Stage, run: VerlRun) -> Finding:
    """A problem is only a warning if RLBOOT_SKIP names its check, or if its rule may not hold for this job."""
    holds = stage.holds_for_any_verl or scope.holds(finding, run)
    return finding if holds and finding.check not in run.cluster.skip else finding.waived()
