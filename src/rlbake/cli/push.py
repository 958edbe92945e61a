import json

import click
import docker
from docker.models.images import Image

from rlbake import daemon
from rlbake.cli import config, values
from rlbake.console import say
from rlbake.errors import RlbakeError
from rlbake.image import reference
from rlbake.registry import ecr, push, tools
from rlbake.registry.names import Name
from rlbake.registry.sbom import attach, document
from rlboot.util.wording import count


@click.command("push", cls=config.Command)
@click.argument("image", type=values.TARGET_OR_IMAGE, required=False)
@click.option("--region", metavar="REGION", help="ECR's region. [the AWS profile's]")
@click.option("--repository", type=values.REPOSITORY, help="Created in ECR if it is missing. [the image's own name]")
@click.option("--tag", type=values.BARE_TAG, help="The tag to push. [the image's own]")
@click.option("--registry", type=values.REGISTRY, help="Push here, with your `docker login`, and not to ECR.")
@click.option(
    "--compression",
    type=click.Choice(["gzip", "zstd"], case_sensitive=False),
    default="gzip",
    help="zstd is smaller and unpacks faster, but Docker before 23 cannot pull it. [gzip]",
)
@click.option("--sbom", is_flag=True, help="Attach a CycloneDX bill of materials to the pushed digest.")
@click.option("--dry-run", is_flag=True, help="Say where it would go, print the --sbom, and send nothing.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(
    image: str | None,
    region: str | None,
    repository: str | None,
    tag: str | None,
    registry: str | None,
    compression: str,
    sbom: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Push an image to ECR or another registry, and print its URI with the digest.

    IMAGE is a target's name or a local image, by default the one that `rlbake build` makes.

    \b
    Example:
      rlbake push cuda --region us-west-2 --repository my-team/grpo
    """
    client = daemon.connect()
    own, local = reference.local(client, config.resolve_image(image))
    host = own.host if not region or ecr.is_in(own.host, region) else None  # a region means ECR there
    place = "/".join(filter(None, [registry or host, repository or own.repository]))
    wanted = Name.parse(f"{place}:{tag or own.tag or 'latest'}")
    if dry_run:
        _describe(client, local, wanted, region, sbom=sbom, as_json=as_json)
        return
    for tool in ("syft", "oras") * sbom:
        tools.program(tool)  # a push can take many minutes, so this fails first
    done = push.push(client, local, wanted, region, as_zstd=compression == "zstd")
    say(f"Uploaded {count(done.layers_uploaded, 'layer')}; {done.layers_present} were there already.", "green")
    name = done.name
    about = {"uri": str(name), "repository": name.place, "tag": name.tag, "digest": name.digest}
    about |= {"media_type": done.media_type, "sbom": str(_attach_sbom(client, local, name)) if sbom else None}
    counts = {"layers_uploaded": done.layers_uploaded, "layers_present": done.layers_present}
    click.echo(json.dumps({**about, **counts}) if as_json else str(name))


def _describe(
    client: docker.DockerClient, image: Image, name: Name, region: str | None, *, sbom: bool, as_json: bool
) -> None:
    """Only AWS could name the host of the caller's own ECR, and a dry run does not ask it."""
    where = "" if name.host else f" in ECR, in {region or 'the region of your AWS profile'}"
    say(f"Would push to {name}{where}{', and attach an SBOM' if sbom else ''}.")
    if sbom:
        click.echo(document.of(client, image, name).text)
    else:
        click.echo(json.dumps({"repository": name.place, "tag": name.tag}) if as_json else str(name))


def _attach_sbom(client: docker.DockerClient, image: Image, pushed: Name) -> Name:
    try:
        sbom = document.of(client, image, pushed)
        referrer = attach.attach(client, sbom, pushed)
    except RlbakeError as error:
        cause = f"The image was pushed as {pushed}, but its SBOM was not attached. {error.cause}"
        fix = f"{error.fix} Then push again: no layer is sent twice."
        raise RlbakeError(cause, fix, details=error.details) from error
    say(f"Attached an SBOM of {count(sbom.packages, 'package')} as {referrer}", "green")
    return referrer
