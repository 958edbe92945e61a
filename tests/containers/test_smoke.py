import json

import pytest

from support import guides
from support.cluster import Cluster
from support.images import build, failures, smoke
from support.programs import rlbake

pytestmark = pytest.mark.docker


def test_slim_passes_the_static_tier(slim):
    checks = smoke("SLIM", "static")
    assert list(checks) == ["imports", "versions", "libraries"]
    assert failures(checks) == {}


def test_a_tier_can_be_submitted_as_a_job(slim):
    with Cluster(slim, size=2) as cluster:
        cluster.start_all("rlboot", "smoke", "--tier", "cpu")
        assert cluster.exit_codes() == [0, 0]
        (check,) = json.loads(cluster.file(0, "/opt/ml/output/data/smoke.json"))["checks"]
        assert check["detail"] == "a Ray object passed through 2 nodes"


def test_the_gpu_tier_fails_without_a_gpu(cuda):
    with Cluster(cuda, size=1) as cluster:
        cluster.start(0, "rlboot", "smoke", "--tier=gpu", env={"CUDA_VISIBLE_DEVICES": ""})
        assert cluster.exit_codes() == [1]
        assert "FAILED  devices        No node has a GPU" in cluster.log(0)


@pytest.mark.long
def test_the_gpu_tiers_actors_work_on_two_rehearsing_nodes(cuda, tmp_path):
    job = """if True:
        from rlboot.smoke.gpu import FailedError, on_each_device
        for check in ("cpu devices", "cpu matmul", "cpu triton", "cpu all-reduce", "cuda matmul"):
            try:
                print(on_each_device(*check.split()))
            except FailedError as error:
                print("failed", error)
    """
    flags = ["--nodes=2", "--rehearse", "--offline", "--out", tmp_path, "-e", "TRITON_INTERPRET=1"]
    done = rlbake("run", cuda, *flags, "--", "python", "-c", job, timeout=900)
    expected = ["2 x CPU", "of the CPU, on 2 devices", "adds correctly", "2 ranks over gloo", "failed on GPU 0 of"]
    for words, line in zip(expected, done.stdout.splitlines(), strict=True):
        assert words in line


@pytest.mark.long
@pytest.mark.parametrize("target", ["cuda", "cuda-sglang"])
def test_a_cuda_target_passes_every_tier_that_needs_no_gpu(target, tmp_path):
    build(target)
    (command,) = guides.shown_for("smoke")
    done = guides.follow(command.replace("cuda", target).replace("cpu", "cpu --json"), tmp_path)
    checks = smoke(target, "static") | {check["name"]: check for check in json.loads(done.stdout)["checks"]}
    assert list(checks) == ["imports", "versions", "architectures", "compiler", "libraries", "cluster", "rehearsal"]
    assert failures(checks) == {}
