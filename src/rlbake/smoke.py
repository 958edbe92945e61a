"""Run a tier of `rlboot smoke` on a local cluster, and return its results."""

import json
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import docker

from rlbake.cluster import run
from rlbake.cluster.plan import Request
from rlbake.cluster.results import locked
from rlbake.cluster.summary import read_report
from rlbake.console import err, say
from rlbake.container_flags import Volume
from rlbake.errors import BadInputError
from rlbake.paths import ROOT
from rlboot.specs import folders
from rlboot.specs.smoke import RESULTS, SIMULATED_GPU, SIMULATED_GPUS, Result, Results
from rlboot.util.records import decode


def run_tier(
    client: docker.DockerClient, image: str, tier: str, out: Path | None, simulated_gpu: str | None = None
) -> Results:
    command, is_rehearsal = ["rlboot", "smoke", f"--tier={tier}"], tier == "cpu"
    nodes = 2 if is_rehearsal else 1
    if tier == "sim" and client.images.get(image).labels.get("rlbake.gpu") != "nvidia":
        raise BadInputError(f"{image} is not a CUDA image, and only NVIDIA's GPUs are simulated.", "Use another tier.")
    with locked(out or Path(tempfile.mkdtemp(prefix="rlbake-smoke-"))) as folder:
        (folder / RESULTS).unlink(missing_ok=True)
        request = Request(image, command, folder, nodes, rehearse=is_rehearsal, offline=True, quiet=True)
        if tier == "sim":
            simulator = Volume(ROOT / "simulator", folders.SIMULATOR, read_only=True)
            request = replace(
                request, env={SIMULATED_GPU: simulated_gpu or SIMULATED_GPUS[0]}, volumes=[simulator], uses_gpus=False
            )
        say(f"Running the {tier} tier in {image}. Its output goes to {folder / 'logs'}")
        with err.status("checking"):
            exit_code = run.run(client, request)
        results = _read(folder, tier, exit_code)
    if results.passed and not out:
        shutil.rmtree(folder)
    return results


def _read(folder: Path, tier: str, exit_code: int) -> Results:
    """The cluster can also fail before the checks start, or after they pass."""
    path = folder / RESULTS
    results = decode(Results, json.loads(path.read_text())) if path.exists() else Results(tier, ())
    if results.checks and results.passed == (exit_code == 0):
        return results
    if any(f"invalid choice: {tier!r}".encode() in log.read_bytes() for log in folder.glob("logs/*.log")):
        fix = "Build it again, or give it today's rlboot with `rlbake adopt`."
        raise BadInputError(f"That image's rlboot is older than the {tier} tier.", fix)
    report = read_report(folder)
    ending = Result("rlboot", False, f"exit {exit_code}: {report['message']} {report['fix']}".strip())
    return Results(tier, (*results.checks, ending))
