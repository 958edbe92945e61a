import json

import click

from rlbake import daemon
from rlbake.cli import config, values
from rlbake.console import say
from rlbake.image import reference
from rlbake.registry import ecr, push
from rlbake.registry.names import Name
from rlboot.util.wording import count


@click.command("push", cls=config.Command)
@click.argument("image", type=values.TARGET_OR_IMAGE, required=False)
@click.option("--region", metavar="REGION", help="ECR's region. [the AWS profile's]")
@click.option("--repository", type=values.REPOSITORY, help="Created in ECR if it is missing. [the image's own name]")
@click.option("--tag", type=values.BARE_TAG, help="The tag to push. [the image's own]")
@click.option("--registry", type=values.REGISTRY, help="Push here, with your `docker login`, and not to ECR.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(
    image: str | None, region: str | None, repository: str | None, tag: str | None, registry: str | None, as_json: bool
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
    done = push.push(client, local, Name.parse(f"{place}:{tag or own.tag or 'latest'}"), region)
    say(f"Uploaded {count(done.layers_uploaded, 'layer')}; {done.layers_present} were there already.", "green")
    name = done.name
    about = {"uri": str(name), "repository": name.place, "tag": name.tag, "digest": name.digest}
    counts = {"layers_uploaded": done.layers_uploaded, "layers_present": done.layers_present}
    click.echo(json.dumps({**about, "media_type": done.media_type, **counts}) if as_json else str(name))
