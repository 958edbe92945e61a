"""Turn the torchrun line that a script wrote into the one that runs, or into a refusal."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from rlboot.specs.findings import NOT_CHECKED, REHEARSAL, Finding, refusal, warning
from rltrain.mirror import handover
from rltrain.plan import Plan
from rltrain.verl.cluster_view import ClusterView
from rltrain.verl.config import Config
from rltrain.verl.rules import keys, logger
from rltrain.verl.run import VerlRun
from rltrain.verl.sft import rehearsal, rules, saving
from rltrain.verl.sft.pruning import Pruner
from rltrain.verl.sft.torchrun import Torchrun
from rltrain.verl.source import SUPPORTED_VERSION, Verl

_CONFIG = "--config-name=sft_trainer_engine"
_PROGRAMS = ("verl.trainer.sft_trainer", "verl/trainer/sft_trainer.py")

Step = Callable[[], Iterable[Finding]]


def make(arguments: Sequence[str]) -> Plan:
    at = next(place for place, word in enumerate(arguments) if word.endswith(_PROGRAMS))
    start, verl = list(arguments[: at + 1]), Verl.locate(arguments[at])
    torchrun, cluster = Torchrun(arguments[:at], os.environ), ClusterView((), os.environ)
    config = Config([_CONFIG, *arguments[at + 1 :]], verl.folder)
    run = VerlRun(config, verl, cluster, shape=(torchrun.nodes, torchrun.processes or 1))
    is_launch = "RLBOOT_CHECK" not in os.environ
    is_rehearsal = is_launch and cluster.settings.rehearse
    # On Ray, SFT is one stage of a script, whose next may read the checkpoints where verl puts them.
    is_the_whole_job = torchrun.is_on_every_node

    findings = _check(run, torchrun, is_rehearsal=is_rehearsal)
    if is_rehearsal and "shrink" not in cluster.skip and not refusal(findings):
        findings += rehearsal.shrink(run)
        start = [*(word for word in start[:-1] if word not in ("-m", "--module")), "--nproc-per-node=1", "-m"]
        start += [rehearsal.MAIN]
        findings.append(Finding(REHEARSAL, f"torchrun {' '.join(start[-3:])}, which is verl's SFT trainer on Gloo"))
    if is_the_whole_job:
        findings += _run("defaults", lambda: saving.defaults(run, Config([_CONFIG], verl.folder)), run)
    if is_launch and not refusal(findings):
        findings += _run("resume", partial(saving.claim_folder, run), run)
    if pruner := Pruner.of(run) if is_launch and not refusal(findings) else None:
        findings += pruner.take_over(run)
    if is_launch and cluster.settings.checkpoint_uri and torchrun.is_on_the_head:
        findings.append(handover.not_covered("Save SFT's to a shared disk. Its model does go there."))
    exports = is_the_whole_job and torchrun.is_on_the_head
    export = saving.export(run, has_rank_0_here=torchrun.has_rank_0_here) if exports else None
    words = [*start, *(word for word in config.arguments if word != _CONFIG)]
    return Plan(words, tuple(findings), export, watch=pruner.watch if pruner else None)


def _check(run: VerlRun, torchrun: Torchrun, *, is_rehearsal: bool) -> list[Finding]:
    steps: list[tuple[str, Step]] = [
        ("keys", partial(keys.rejected_by_hydra, run)),
        ("cluster", torchrun.node_findings),
        ("data", partial(rules.data, run)),
    ]
    if "RLBOOT_CHECK" in os.environ:
        steps.append(("files", partial(rules.paths, run)))
    if not is_rehearsal:
        steps.append(("cluster", torchrun.gpu_findings))
    if not torchrun.processes:
        steps.append(("batches", lambda: [Finding(NOT_CHECKED, "The batch sizes: the script finds no GPU here.")]))
    elif torchrun.processes > 1 or not is_rehearsal:  # a script that sizes itself here says nothing of the real size
        steps.append(("batches", partial(rules.batches, run)))
    if torchrun.is_on_the_head:
        steps += [("logger", partial(rule, run)) for rule in logger.RULES]
    findings = [finding for name, step in steps for finding in _run(name, step, run)]
    if run.verl.version == SUPPORTED_VERSION:
        return findings
    doubt = warning(
        f"The checks are written for verl {SUPPORTED_VERSION}. This is {run.verl.version}, so most only warn."
    )
    return [doubt, *(each if each.check == "cluster" else each.waived() for each in findings)]


def _run(name: str, step: Step, run: VerlRun) -> Iterator[Finding]:
    """`name` is the step's in RLBOOT_SKIP."""
    try:
        yield from (replace(finding, check=name) for finding in (() if name in run.cluster.skip else step()))
    except Exception as error:  # a value of a kind that the step does not expect proves nothing
        yield Finding(NOT_CHECKED, f"{name}: {str(error)[:200]}")
