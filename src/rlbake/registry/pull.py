"""Pull an image: from ECR with a fresh password, and from anywhere else as the user's own docker would."""

import docker

from rlbake.aws import NoCredentialsError
from rlbake.console import say
from rlbake.daemon import PLATFORM, docker_program
from rlbake.process import call
from rlbake.registry import transfer
from rlbake.registry.ecr import Ecr
from rlbake.registry.names import Name
from rlbake.registry.transfer import TransferError


def pull(client: docker.DockerClient, reference: str) -> None:
    """Raises TransferError."""
    say(f"Pulling {reference}")
    name, login_error = Name.parse(reference), ""
    try:
        login = ecr.login() if (ecr := Ecr.at(name.host)) else None
    except NoCredentialsError as error:  # a `docker login` may still work
        login, login_error = None, f"\n{error}"
    if login:
        transfer.follow(
            lambda: client.api.pull(str(name), stream=True, decode=True, auth_config=login, platform=PLATFORM)
        )
    elif not (done := call([docker_program(), "pull", "--quiet", f"--platform={PLATFORM}", reference])).ok:
        raise TransferError(done.tail + login_error)
