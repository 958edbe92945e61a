"""The image under SageMaker's contract: started by the real SDKs in local mode, and by hand for what those lack."""

import json
import os
import sys
import tarfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from rlbake.image.network import HostNetwork
from rlbake.paths import tool_cache
from support import packages
from support.cluster import Cluster, docker
from support.programs import run, write_program

pytestmark = pytest.mark.docker

SDKS = {"PyTorch": "sagemaker==2.257.7", "Estimator": "sagemaker==2.257.7", "ModelTrainer": "sagemaker-train==1.27.0"}
NO_TELEMETRY = {"SchemaVersion": "1.0", "SageMaker": {"PythonSDK": {"Modules": {"TelemetryOptOut": True}}}}
JOB = """
import json, os, ray, sys
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as On

def version():
    import needed
    return needed.VERSION

ray.init()
nodes = [node["NodeID"] for node in ray.nodes()]
if os.path.exists("requirements.txt"):
    nodes = ray.get([ray.remote(version).options(scheduling_strategy=On(node, False)).remote() for node in nodes])
    assert nodes == [7] * len(nodes)
seen = {"nodes": len(nodes), "arguments": sys.argv[1:], "channel": os.listdir(os.environ["SM_CHANNEL_TRAIN"])}
print("SEEN", json.dumps(seen))
sys.exit(int(os.environ["SM_HP_JOB_CODE"]))
"""


@pytest.fixture
def sdk(moto, tmp_path):
    """Each SDK has an environment of its own, since both own the package `sagemaker`."""
    docker("network", "create", "--internal", "sagemaker-local")  # they would make it with a way out

    def launch(kind, image, hyperparameters, environment, channels):
        venv, uv_env = tool_cache() / SDKS[kind].replace("==", "-"), os.environ | HostNetwork.detect().host_env()
        run(find_uv_bin(), "venv", "--allow-existing", "--python", sys.executable, venv, check=True)
        run(find_uv_bin(), "pip", "install", "--python", venv, SDKS[kind], env=uv_env, check=True, timeout=900)
        for folder in ("out", "home"):
            (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / "sdk.yaml").write_text(json.dumps(NO_TELEMETRY))
        env = {"HOME": str(tmp_path / "home"), "SAGEMAKER_USER_CONFIG_OVERRIDE": str(tmp_path / "sdk.yaml")}
        settings = {"image": image, "folder": str(tmp_path), "hyperparameters": hyperparameters}
        settings |= {"environment": environment, "channels": {name: str(path) for name, path in channels.items()}}
        client = Path(__file__).parent / "inside/sagemaker_client.py"
        done = run(venv / "bin/python", client, kind, json.dumps(settings), env=os.environ | env, timeout=1500)
        done.output = done.stdout + done.stderr
        print(done.output[-6000:])
        return done

    yield launch
    if left := docker("ps", "--all", "--quiet", "--filter=network=sagemaker-local").split():
        docker("rm", "--force", *left)
    docker("network", "rm", "sagemaker-local")


@pytest.mark.long
@pytest.mark.parametrize("code", [0, 3])
@pytest.mark.parametrize("kind", SDKS)
def test_the_sdk_runs_the_image_on_two_instances_and_gets_its_result(slim, sdk, tmp_path, kind, code):
    write_program(tmp_path / "code/job.py", JOB)
    wheel = packages.wheel(tmp_path / "code", "needed", {"needed.py": "VERSION = 7"})
    (tmp_path / "code/requirements.txt").write_text(f"./{wheel.name}")
    environment = {"PIP_NO_INDEX": "1"} if kind == "PyTorch" else {"TRAIN_SCRIPT": "/opt/ml/input/data/train/job.py"}
    done = sdk(kind, slim, {"job.code": code, "job.name": "my run"}, environment, {"train": tmp_path / "code"})
    assert (done.returncode != 0) == bool(code)
    assert f'SEEN {{"nodes": 2, "arguments": ["job.code={code}", "job.name=my run"]' in " ".join(done.output.split())


@pytest.mark.long
def test_the_sdk_rehearses_grpo_with_its_channels_and_hyperparameters(cuda, sdk, tmp_path):
    docker("cp", f"{(holder := docker('create', cuda))}:/opt/rlbake/rehearsal", tmp_path)
    docker("rm", holder)
    overrides = {"trainer.total_training_steps": 3, "reward.custom_reward_function.path": "pkg://rltrain.tiny.reward"}
    channels = {name: tmp_path / "rehearsal" / name for name in ("model", "data")}
    done = sdk("Estimator", cuda, overrides, {"TRAIN_SCRIPT": "grpo.sh", "RLBOOT_REHEARSE": "1"}, channels)
    assert done.returncode == 0
    assert "/opt/ml/input/data/model" in done.output
    with tarfile.open(next(tmp_path.glob("out/**/output.tar.gz"))) as output:
        report = json.load(output.extractfile("data/report.json"))
    assert report["platform"] == "sagemaker"
    assert report["nodes"] == 2
    assert len(report["metrics"]) == 3


def test_a_group_of_cpu_hosts_joins_and_every_node_writes_the_failure(slim, tmp_path):
    groups = [("ml.m5.large", ["algo-1"]), ("ml.g6e.xlarge", ["algo-2"])]
    groups = [{"instance_group_name": kind, "instance_type": kind, "hosts": hosts} for kind, hosts in groups]
    gpu = write_program(tmp_path / "nvidia-smi", "#!/bin/sh\necho 'GPU-1, 580.1, 8.9, A stand-in'\n")
    job = "sh -c 'echo $SM_CURRENT_HOST $SM_NUM_GPUS $RLBOOT_NODES $RLBOOT_GPU_NODES; exit 3'"
    with Cluster(slim, size=2) as cluster:
        for rank, host in enumerate(cluster.hosts):
            config = json.dumps({"current_host": host, "hosts": cluster.hosts, "instance_groups": groups})
            options = [f"--volume={gpu}:/usr/bin/nvidia-smi"] * rank
            cluster.start(rank, "train", env={"SM_RESOURCE_CONFIG": config, "TRAIN_SCRIPT": job}, options=options)
        assert cluster.exit_codes() == [3, 3]
        assert cluster.log(1).startswith("algo-2 1 2 1\n")
        for rank in (0, 1):
            assert cluster.file(rank, "/opt/ml/output/failure").startswith(
                "failed (exit 3): The job exited with code 3"
            )
