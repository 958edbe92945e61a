"""RLBOOT_CHECKPOINT_URI on loopback nodes, with moto. containers/test_resilience.py has verl and a real S3 server."""

import json
import re
from pathlib import Path
from unittest import mock

import boto3
import pytest

from rltrain.mirror import handover, restore
from rltrain.mirror.store import Store
from support import aws
from support.nodes import Nodes
from support.programs import eventually
from support.relay import relay

URI, STEPS = "s3://bucket/a run", "checkpoints/steps"
# Each node saves its own shard of each step, and hands it over once the step before is done or has failed.
TRAINER = """
import os, sys, time
from pathlib import Path
from rlboot.specs.events import Part, Upload, emit
from rlboot.specs.metrics import Logged
from rltrain.mirror import handover
rank, nodes = int(os.environ["NODE_RANK"]), int(os.environ["NNODES"])
for number in sys.argv[1:]:
    while handover.is_busy() and "HURRY" not in os.environ:
        time.sleep(0.05)
    (step := Path(f"disk-{rank}/global_step_{number}")).mkdir(parents=True)
    (step / f"shard-{rank}").write_text(f"step {number} of rank {rank}")
    emit(Logged(int(number), {"reward": 1}))
    part = Part(number, rank + 1, nodes, keep=2)
    emit(Upload(str(step.absolute()), (f"shard-{rank}",), f"checkpoints/steps/{step.name}", part))
Path("model").mkdir(exist_ok=True)
for name in ("config.json", "model.safetensors"):
    Path("model", name).write_text(name)
"""


@pytest.fixture
def bucket(moto):
    made = boto3.resource("s3").create_bucket(
        Bucket="bucket", CreateBucketConfiguration={"LocationConstraint": "us-west-2"}
    )
    made.env = {**aws.NOWHERE, **moto.env, "RLBOOT_CHECKPOINT_URI": f"{URI}/"}
    made.names = lambda: sorted(each.key.removeprefix("a run/") for each in made.objects.all())
    return made


@pytest.fixture
def nodes(tmp_path):
    (tmp_path / "trainer.py").write_text(TRAINER)
    with Nodes(tmp_path) as nodes:
        yield nodes


def restored(folder, on_disk=0):
    def download(step, manifest):
        return Store(URI).download(step.prefix, manifest.files, folder / step.name)

    with mock.patch.object(restore, "prefix_of", return_value=STEPS):
        findings = list(restore.last_complete(URI, folder, on_disk, download))
    return {path.read_text() for path in folder.rglob("shard-*")}, "\n".join(map(str, findings))


def test_saves_are_mirrored_pruned_verified_and_set_aside(nodes, bucket, tmp_path):
    bucket.put_object(Key="a run/model/model-00001-of-00002.safetensors", Body=b"of an earlier model")
    started = [nodes.start("python trainer.py 1 2 3", rank, 2, **bucket.env) for rank in (0, 1)]
    assert [node.exit_code for node in started] == [0, 0]
    assert [name for name in bucket.names() if "/.rlboot-" not in name] == [
        *(f"{STEPS}/global_step_{step}/shard-{rank}" for step in (2, 3) for rank in (0, 1)),
        *("metrics.jsonl", "model/config.json", "model/model.safetensors", "report.json"),
    ]
    assert json.load(bucket.Object("a run/report.json").get()["Body"]) == started[0].report
    assert restored(tmp_path / "a") == ({"step 3 of rank 0", "step 3 of rank 1"}, "")
    assert (tmp_path / "a/.rlboot-metrics.jsonl").read_text().count("\n") == 3
    assert restored(tmp_path / "b", on_disk=3) == (set(), "")

    bucket.put_object(Key=f"a run/{STEPS}/global_step_3/shard-1", Body=b"step 3 of rank ?")
    files, said = restored(tmp_path / "c")
    assert "global_step_3 is damaged: shard-1 is corrupt" in said
    assert files == {"step 3 of rank 0", "step 2 of rank 0", "step 2 of rank 1"}

    bucket.Object(f"a run/{STEPS}/global_step_2/shard-0").delete()
    assert re.search("shard-0 is missing.*\nproblem: .* none is intact", restored(tmp_path / "d")[1])

    assert "up to step 3" in str(*restore.set_aside(URI, Path("/steps"), 2, "earlier"))
    assert [step.number for step in Store(URI).steps(STEPS)] == [2]
    assert f"{STEPS}/earlier/global_step_3/shard-0" in bucket.names()


@pytest.mark.long
def test_a_step_that_one_node_never_finished_does_not_count_and_prunes_nothing(nodes, bucket, tmp_path):
    with relay(bucket.env["AWS_ENDPOINT_URL"]) as between:
        between.stall_at = re.compile(rb"PUT \S+global_step_3/shard-1")
        env = bucket.env | {"AWS_ENDPOINT_URL": between.url, "RLBOOT_UPLOAD_TIMEOUT": "5"}
        started = [nodes.start("python trainer.py 1 2 3", rank, 2, **env) for rank in (0, 1)]
        assert [node.exit_code for node in started] == [0, 0]
    assert "global_step_3 failed on node 1" in started[0].report["message"]
    files, said = restored(tmp_path / "new")
    assert "global_step_3 is incomplete" in said
    assert files == {"step 2 of rank 0", "step 2 of rank 1"}
    assert f"{STEPS}/global_step_1/shard-0" in bucket.names()


@pytest.mark.long
def test_an_upload_outlasts_an_outage_and_the_pruning_of_its_files(nodes, bucket, tmp_path):
    bucket.delete()
    node = nodes.start("python trainer.py 1; until [ -e go ]; do sleep 0.1; done", **bucket.env)
    node.await_log("warning: could not upload to")
    (tmp_path / "disk-0/global_step_1/shard-0").unlink()
    bucket.create(CreateBucketConfiguration={"LocationConstraint": "us-west-2"})
    eventually(lambda: "global_step_1 is complete" in node.log)
    (tmp_path / "go").touch()
    assert node.exit_code == 0
    assert restored(tmp_path / "new") == ({"step 1 of rank 0"}, "")


@pytest.mark.long
def test_an_absent_s3_stops_no_job(nodes, bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(restore, "_PAUSES", [0])
    bucket.delete()
    node = nodes.start("python trainer.py 1 2", **bucket.env, RLBOOT_UPLOAD_TIMEOUT="2", HURRY="1")
    assert node.exit_code == 0
    assert re.search("global_step_2 failed on .*NoSuchBucket.*/model failed", node.report["message"])
    assert "Training starts from scratch" in restored(tmp_path / "new")[1]


def test_files_that_several_nodes_have_are_sent_once_and_spread():
    shared = {f"shard-{rank}": 100 for rank in range(4)}
    first, second = handover.divide(
        Path("/opt/ml/checkpoints/exp/global_step_1"), [shared, shared | {"data": 1}], "x", 2
    )
    assert sorted(first.files + second.files) == ["data", *shared]
    assert (len(first.files), first.prefix) == (2, "checkpoints/exp/global_step_1")
