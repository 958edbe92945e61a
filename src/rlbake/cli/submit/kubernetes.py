import click

from rlbake.cli import config, values
from rlbake.cli.submit import shared
from rlbake.console import say
from rlbake.instances import Hardware
from rlbake.schedulers.kubernetes import manifests
from rlbake.schedulers.kubernetes.plan import KubernetesPlan

_NAME = values.Parsed("name", manifests.claim)
_MOUNT = values.Parsed("claim:dst[:ro]", manifests.mount)


@click.command("kubernetes", cls=config.JobCommand)
@shared.flags(waits=False)
@shared.gpus
@shared.gpu_vendor
@click.option("--namespace", type=_NAME, help="Where to create it. [kubectl's]")
@click.option("--results", type=_NAME, help="A ReadWriteMany claim that keeps checkpoints, model and report.")
@click.option("-v", "--volume", type=_MOUNT, multiple=True, help="Mount a claim in every pod.")
@click.option("--resource", type=values.PAIR, multiple=True, help="A limit for each pod, as in memory=900Gi.")
@click.option(
    "--request", type=values.PAIR, multiple=True, help="A request for each pod. [2 CPUs and 8Gi for each GPU]"
)
@click.option("--label", type=values.PAIR, multiple=True, help="A label for the Job and its pods.")
@click.option("--queue", type=_NAME, help="Kueue's LocalQueue.")
@click.option("--node-selector", type=values.PAIR, multiple=True, help="A label that the nodes must have.")
@click.option("--pull-secret", type=_NAME, help="The Secret with the registry's credentials.")
@click.option("--service-account", type=_NAME, help="The pods' service account.")
def command(
    args: shared.SubmitArgs,
    gpus: int | None,
    gpu_vendor: str | None,
    namespace: str | None,
    results: str | None,
    volume: tuple[manifests.Mount, ...],
    resource: tuple[tuple[str, str], ...],
    request: tuple[tuple[str, str], ...],
    label: tuple[tuple[str, str], ...],
    queue: str | None,
    node_selector: tuple[tuple[str, str], ...],
    pull_secret: str | None,
    service_account: str | None,
) -> int:
    """Create an Indexed Job with kubectl.

    \b
    Example:
      rlbake submit kubernetes ghcr.io/my-team/grpo:v1 --nodes 4 --gpus 8 --results my-claim -- grpo.sh
    """
    job = args.to_job(args.launchable().for_vendor(gpu_vendor), gpus)
    args.check(job, Hardware(gpus or 0), mounts=[mount.path for mount in volume])
    options = manifests.Options(
        namespace,
        results,
        volume,
        dict(resource),
        dict(node_selector),
        pull_secret,
        service_account,
        dict(request),
        dict(label),
        queue,
    )
    if not (results or job.settings.checkpoint_uri):
        say("warning: without --results, files that the job saves under /opt/ml are deleted with its pods.", "yellow")
    return args.send(job, KubernetesPlan(job, manifests.indexed_job(job, options)))
