"""Build images as a user would, and look inside them."""

import json
import subprocess

from support.cluster import docker
from support.programs import rlbake, run


def build(*arguments, command="build", **options):
    done = rlbake(command, *arguments, timeout=3000, **options)
    assert done.returncode == 0, done.stderr[-8000:]
    return done


def config(image):
    return json.loads(docker("inspect", "--format={{json .Config}}", image))


def inside(image, script, *options):
    return docker("run", "--rm", "--network=none", "--entrypoint=sh", *options, image, "-c", script)


def found_in(image, needles):
    """Which of the needles stand in any layer, label or history line."""
    with subprocess.Popen(["docker", "save", image], stdout=subprocess.PIPE) as saved:
        found = run("grep", "-aoF", *(f"-e{needle}" for needle in needles), stdin=saved.stdout, timeout=1500)
    return set(found.stdout.splitlines())


def smoke(image, tier, *options):
    """Each check's result by its name."""
    done = rlbake("smoke", image, "--tier", tier, "--json", *options, timeout=2400)
    results = json.loads(done.stdout)
    print(done.stdout, done.stderr)
    assert done.returncode == (0 if results["passed"] else 1)
    return {check["name"]: check for check in results["checks"]}


def failures(checks):
    return {name: check["detail"] for name, check in checks.items() if not check["passed"]}
