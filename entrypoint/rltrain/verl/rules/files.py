"""Whether a path is on the nodes that will read it."""

from collections.abc import Iterator

from rlboot.specs.findings import NOT_CHECKED, Finding, problem
from rlboot.util.wording import listing
from rltrain.verl import datasets
from rltrain.verl.run import VerlRun


def not_in_image(key: str, name: str) -> Finding:
    return Finding(NOT_CHECKED, f"{key}={name} is not in the image. If the platform mounts it, pass `-v` to check it.")


def missing(run: VerlRun, key: str, name: str, *, read_by_every_rank: bool = False) -> Iterator[Finding]:
    """Before the job runs, a path that is not here may be one that the platform will mount."""
    nodes, path = run.cluster.nodes, run.cluster.path(name)
    if "://" in name:
        yield Finding(NOT_CHECKED, f"{key}={name} is a URL, which rlboot does not fetch.")
    elif not (nodes or datasets.matches(path)):
        yield not_in_image(key, name)
    elif nodes and (lacking := [node for node, found in nodes.each(datasets.matches, path).items() if not found]):
        is_nowhere = len(lacking) == len(nodes.all)
        hits_a_rank = read_by_every_rank and run.nodes >= len(nodes.with_gpus) and any(node.gpus for node in lacking)
        where = "on any node" if is_nowhere else f"on {listing([node.address for node in lacking])}"
        given = f"{key}={name}" + ("" if run.config.is_set(key) else ", verl's default,")
        fix = f"Bake it in, or mount it on every node. A relative path starts from {nodes.working_folder}."
        # Ray sends a job's own working folder along with it.
        is_certain = (is_nowhere or hits_a_rank) and not run.config["ray_kwargs.ray_init.runtime_env.working_dir"]
        yield problem(f"{given} is not {where}.", fix, "missing-file", is_certain=is_certain)
