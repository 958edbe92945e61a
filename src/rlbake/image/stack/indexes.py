"""The indexes that a stack's file names, as uv's variables. They reach a build as secrets, like the host's own."""

from rlbake.image.network import HostNetwork
from rlbake.image.stack.project import Project


def network(project: Project) -> HostNetwork:
    return HostNetwork.detect().adding(variables(project))


def variables(project: Project) -> dict[str, str]:
    host = HostNetwork.detect().variables
    wanted = {
        "UV_DEFAULT_INDEX": project.index,
        "UV_FIND_LINKS": ",".join(project.find_links),
        "UV_INDEX_STRATEGY": project.extra_indexes and host.get("UV_INDEX_STRATEGY", project.index_strategy),
    }
    for name, more in (("UV_EXTRA_INDEX_URL", project.extra_indexes), ("UV_INSECURE_HOST", project.trusted_hosts)):
        wanted[name] = more and " ".join([*more, *host.get(name, "").split()])
    return {name: str(value) for name, value in wanted.items() if value}
