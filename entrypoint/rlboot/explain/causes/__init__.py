"""The known causes, as data. If several match, the first listed wins, so list a cause before its symptoms."""

from rlboot.explain.causes import cluster, gpus, job, resources, stack

CAUSES = (*stack.CAUSES, *resources.CAUSES, *job.CAUSES, *gpus.CAUSES, *cluster.CAUSES)
BY_ID = {cause.id: cause for cause in CAUSES}
# What the other processes may report when one of them has raised an error.
SYMPTOMS = (
    *("network-interface", "fabric-setup", "fabric-error", "node-lost", "rendezvous-timeout"),
    *("engine-timeout", "server-unreachable", "collective-timeout", "head-unreachable"),
)
