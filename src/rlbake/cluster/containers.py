"""The Docker objects of one run."""

import secrets
from collections.abc import Callable
from contextlib import suppress

import docker
from docker.errors import APIError, NotFound
from docker.models.containers import Container
from docker.models.networks import Network
from docker.types import Mount

from rlbake.cluster import files, gpus
from rlbake.cluster.plan import NodePlan, Request
from rlboot.specs.folders import MODEL, OUTPUT

LABEL = "rlbake.run"
_MTU = "com.docker.network.driver.mtu"


class Containers:
    def __init__(self, client: docker.DockerClient, request: Request) -> None:
        self._client, self._request = client, request
        self.id = f"rlbake-{secrets.token_hex(4)}"
        self._network: Network | None = None
        self.nodes: list[Container] = []

    def create(self, plans: list[NodePlan], check_interrupts: Callable[[], None]) -> None:
        self._network = self._client.networks.create(
            self.id, internal=self._request.offline, labels={LABEL: self.id}, options=self._network_options()
        )
        for node in plans:
            check_interrupts()
            self.nodes.append(self._container(node, f"{self.id}-{node.name}"))
        files.copy_script(self.nodes, self._request.command, self._request.volumes)

    def replace(self, rank: int, node: NodePlan) -> None:
        """For one that was removed, and its disk with it."""
        self.nodes[rank] = self._container(node, f"{self.id}-{node.name}-{secrets.token_hex(2)}")
        files.copy_script([self.nodes[rank]], self._request.command, self._request.volumes)

    def signal(self, name: str) -> None:
        for container in self.nodes:
            with suppress(APIError):  # it is not running
                container.kill(name)

    def remove(self) -> None:
        for container in self.nodes:
            with suppress(NotFound):
                container.remove(force=True, v=True)
        if self._network:
            self._network.remove()

    def _network_options(self) -> dict[str, str]:
        """A new network does not inherit the daemon's MTU, and a larger one stalls downloads behind a VPN."""
        defaults = [network.attrs.get("Options") or {} for network in self._client.networks.list(names=["bridge"])]
        return next(({_MTU: options[_MTU]} for options in defaults if _MTU in options), {})

    def _container(self, node: NodePlan, name: str) -> Container:
        request = self._request
        own_disk = [folder for folder in (OUTPUT.parent, MODEL, request.checkpoints) if request.is_on_node_disk(folder)]
        container = self._client.containers.create(
            request.image,
            list(request.command),
            name=name,
            hostname=node.name,
            labels={LABEL: self.id},
            environment=dict(node.env),
            network=self.id,
            networking_config={self.id: self._client.api.create_endpoint_config(aliases=[node.name])},
            mounts=[
                *(Mount(str(folder), None) for folder in own_disk),
                *(Mount(str(v.destination), str(v.source), "bind", v.read_only) for v in request.volumes),
            ],
            shm_size=self._client.info()["MemTotal"] // 2,  # only a limit: it takes no memory until it is used
            **gpus.container_options(node.gpus),
        )
        if node.files:
            files.put_files(container, {path: text.encode() for path, text in node.files.items()})
        return container
