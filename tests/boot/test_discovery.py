import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlboot.platforms import PLATFORMS, Surroundings, discover
from rlboot.platforms.sagemaker.discovery import RESOURCE_CONFIG
from rlboot.platforms.slurm import expand
from rlboot.specs.verdict import UsageError
from support.programs import rlboot


def variables(text):
    """`A=1 | B=x y` as a dict."""
    return dict(pair.split("=", 1) for pair in text.split(" | ") if pair)


def vertex(pool, index, **pools):
    return "CLUSTER_SPEC=" + json.dumps({"cluster": pools, "task": {"type": pool, "index": index}})


def group(name, kind, *hosts):
    return {"instance_group_name": name, "instance_type": kind, "hosts": hosts}


def sagemaker(current, *groups, hosts=None):
    hosts = hosts or sorted(host for entry in groups for host in entry["hosts"])
    return "SM_RESOURCE_CONFIG=" + json.dumps({"current_host": current, "hosts": hosts, "instance_groups": groups})


BATCH = "AWS_BATCH_JOB_NUM_NODES=4 | AWS_BATCH_JOB_MAIN_NODE_INDEX=2 | AWS_BATCH_JOB_NODE_INDEX="
BATCH_HEAD = " | AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS=192.0.2.1"
CPUS, SMALL_GPUS = group("cpu", "ml.trn1.2xlarge", "algo-1"), group("small", "ml.g5.xlarge", "algo-10", "algo-9")

FOUND = [
    ("", "single", 1, 0, None),
    ("MASTER_ADDR=localhost | RAY_ADDRESS= \r\n | AWS_BATCH_JOB_ID=x", "single", 1, 0, None),
    ("RLBOOT_NODES=2 | RLBOOT_RANK=1\r\n | RLBOOT_HEAD= h | RAY_ADDRESS=auto | SM_HOSTS=[", "manual", 2, 1, "h"),
    ("RAY_ADDRESS=head:6379 | SLURM_JOB_ID=1", "ray", None, 0, "head:6379"),
    ("RAY_ADDRESS=http://localhost:8265", "single", 1, 0, None),
    ("RAY_ADDRESS=http://localhost.example:8265", "ray", None, 0, "http://localhost.example:8265"),
    ("RAY_ADDRESS=auto | RLBOOT_NODES=3", "ray", 3, 0, "auto"),
    ('SM_HOSTS=["algo-10","algo-2","algo-1"] | SM_CURRENT_HOST=algo-10', "sagemaker", 3, 2, "algo-1"),
    ("SM_HOSTS=['b', 'a'] | SM_CURRENT_HOST=b | RLBOOT_NODES=2 | RLBOOT_HEAD=ignored", "sagemaker", 2, 1, "a"),
    ("SM_HOSTS=b , a | SM_CURRENT_HOST=a", "sagemaker", 2, 0, "a"),
    (sagemaker("algo-1", CPUS, SMALL_GPUS), "sagemaker", 3, 1, "algo-9"),
    (sagemaker("algo-9", SMALL_GPUS, group("gpu_group", "ml.p5", "algo-20")), "sagemaker", 3, 1, "algo-20"),
    ("SKYPILOT_NODE_IPS=192.0.2.9\n192.0.2.1, 192.0.2.5 | SKYPILOT_NODE_RANK=2", "skypilot", 3, 2, "192.0.2.9"),
    ("SKYPILOT_NUM_NODES=1 | SLURM_JOB_ID=1", "skypilot", 1, 0, None),
    ("SLURM_STEP_NODELIST=z,a[1-2] | SLURMD_NODENAME=a2 | SLURM_NODEID=0", "slurm", 3, 2, "z"),
    ("SLURM_STEP_NODELIST=a[1-2] | SLURM_JOB_NODELIST=a[1-9] | SLURM_NODEID=1 | SLURM_PROCID=5", "slurm", 2, 1, "a1"),
    ("SLURM_STEP_NODELIST=box[6-8]", "slurm", 3, 1, "box6"),
    ("SLURM_STEP_NODELIST=a[1-2] | SLURM_NODEID=1 | RLBOOT_HEAD=192.0.2.1", "slurm", 2, 1, "192.0.2.1"),
    ("SLURM_JOB_NODELIST=only", "slurm", 1, 0, "only"),
    (BATCH + "2", "batch", 4, 0, None),
    (BATCH + "1" + BATCH_HEAD, "batch", 4, 2, "192.0.2.1"),
    (BATCH + "3" + BATCH_HEAD, "batch", 4, 3, "192.0.2.1"),
    (vertex("worker", 1, chief=["c:1"], worker=["w0:1", "w1:1"], ps=["p:1"]), "vertex", 3, 2, "c"),
    (vertex("workerpool0", 0, workerpool0=["c:2222"], workerpool1=[]), "vertex", 1, 0, "c"),
    ("AZUREML_RUN_ID=r", "azureml", 1, 0, None),
    ("AZUREML_RUN_ID=r | WORLD_SIZE=2 | NODE_RANK=1 | MASTER_ADDR=m", "azureml", 2, 1, "m"),
    (
        "PET_NNODES=2:2 | PET_NODE_RANK=1 | MASTER_ADDR=m | WORLD_SIZE=16 | JOB_COMPLETION_INDEX=0",
        "kubeflow",
        2,
        1,
        "m",
    ),
    ("LWS_GROUP_SIZE=3 | LWS_WORKER_INDEX=2 | LWS_LEADER_ADDRESS=l.svc", "lws", 3, 2, "l.svc"),
    ("JOB_COMPLETION_INDEX=1 | RLBOOT_NODES=2 | RLBOOT_HEAD=j-0.j", "indexed-job", 2, 1, "j-0.j"),
    ("JOB_COMPLETION_INDEX=0 | RLBOOT_RANK_OFFSET=1 | RLBOOT_NODES=2 | RLBOOT_HEAD=h", "indexed-job", 2, 1, "h"),
    ("JOB_COMPLETION_INDEX=0 | RLBOOT_NODES=1", "indexed-job", 1, 0, None),
    ("NNODES=2 | NODE_RANK=1 | MASTER_ADDR=m | WORLD_SIZE=16 | RANK=8", "torch", 2, 1, "m"),
    ("WORLD_SIZE=3 | RANK=2 | MASTER_ADDR=m | LOCAL_RANK=-1", "torch", 3, 2, "m"),
]

REFUSED = [
    ("RLBOOT_NODES=2", "RLBOOT_RANK"),
    ("RLBOOT_HEAD=h", "RLBOOT_RANK"),
    ("RLBOOT_RANK=0 | RLBOOT_NODES=1", "RLBOOT_HEAD"),
    ("RLBOOT_RANK=-1 | RLBOOT_NODES=two", "RLBOOT_RANK RLBOOT_NODES RLBOOT_HEAD"),
    ("RLBOOT_RANK=0 | RLBOOT_NODES=0 | RLBOOT_HEAD=h", "RLBOOT_NODES"),
    ("RLBOOT_RANK=2 | RLBOOT_NODES=2 | RLBOOT_HEAD=h", "RLBOOT_RANK RLBOOT_NODES"),
    ("SM_HOSTS=a,b | SM_CURRENT_HOST=a | RLBOOT_NODES=3", "RLBOOT_NODES SM_HOSTS"),
    ("SM_HOSTS=a,b", "SM_CURRENT_HOST"),
    ("SM_HOSTS=a,b | SM_CURRENT_HOST=stranger", "stranger SM_CURRENT_HOST SM_HOSTS"),
    ("SM_HOSTS=a,a | SM_CURRENT_HOST=a", "SM_HOSTS"),
    ('SM_HOSTS=["a","b | SM_CURRENT_HOST=a', "SM_HOSTS"),
    ("TRAINING_JOB_ARN=arn", "resourceconfig.json"),
    ("SM_RESOURCE_CONFIG={ | SM_HOSTS=a | SM_CURRENT_HOST=a", "SM_RESOURCE_CONFIG"),
    (sagemaker("algo-1", CPUS) + " | SM_HOSTS=algo-1,algo-2", "SM_HOSTS SM_RESOURCE_CONFIG"),
    (sagemaker("algo-1", CPUS) + " | SM_CURRENT_HOST=algo-2", "SM_CURRENT_HOST current_host"),
    (sagemaker("algo-1", SMALL_GPUS, hosts=["algo-1"]), "instance_groups"),
    ("TRACTO_CONFIG=/absent.json", "TRACTO_CONFIG"),
    ("SKYPILOT_NUM_NODES=2", "SKYPILOT_NODE_IPS SKYPILOT_NODE_RANK"),
    ("SKYPILOT_NUM_NODES=3 | SKYPILOT_NODE_IPS=a b | SKYPILOT_NODE_RANK=0", "SKYPILOT_NUM_NODES SKYPILOT_NODE_IPS"),
    ("SLURM_JOB_ID=1", "SLURM_STEP_NODELIST"),
    ("SLURM_JOB_NODELIST=a[1-2] | SLURM_NODEID=0", "srun"),
    ("SLURM_STEP_NODELIST=a[1-2] | SLURM_STEP_NUM_NODES=3", "SLURM_STEP_NUM_NODES SLURM_STEP_NODELIST"),
    ("SLURM_STEP_NODELIST=a[1-2] | SLURM_LOCALID=1", "SLURM_LOCALID --ntasks-per-node=1"),
    ("SLURM_STEP_NODELIST=a[1-2] | SLURM_STEP_NUM_TASKS=3", "SLURM_STEP_NUM_TASKS --ntasks-per-node=1"),
    ("SLURM_STEP_NODELIST=a[1-2] | SLURMD_NODENAME=b | SLURM_NODEID=0", "SLURMD_NODENAME"),
    ("SLURM_STEP_NODELIST=a[1-2]", "SLURMD_NODENAME SLURM_NODEID"),
    *((f"SLURM_STEP_NODELIST={bad}", "SLURM_STEP_NODELIST") for bad in ("a[1", "a]", "a[[1]]", "a[2-1]", "a[]", "a,a")),
    *((f"SLURM_STEP_NODELIST={huge}", "10000") for huge in ("a[1-999999999999]", "a[0-999][0-999][0-999]")),
    ("AWS_BATCH_JOB_NUM_NODES=2", "AWS_BATCH_JOB_NODE_INDEX AWS_BATCH_JOB_MAIN_NODE_INDEX"),
    (BATCH + "0", "AWS_BATCH_JOB_MAIN_NODE_PRIVATE_IPV4_ADDRESS"),
    (BATCH + "4" + BATCH_HEAD, "AWS_BATCH_JOB_NODE_INDEX AWS_BATCH_JOB_NUM_NODES"),
    (vertex("ps", 0, chief=["c:1"], ps=["p:1"]), "CLUSTER_SPEC"),
    (vertex("worker", 1, chief=["c:1"], worker=["w:1"]), "CLUSTER_SPEC task.index"),
    (vertex("chief", 0, chief=["c:1", "d:1"]), "CLUSTER_SPEC chief"),
    ("AZUREML_NODE_COUNT=2 | WORLD_SIZE=16", "AZUREML_NODE_COUNT WORLD_SIZE"),
    ("AZUREML_RUN_ID=r | OMPI_COMM_WORLD_SIZE=2", "OMPI_COMM_WORLD_SIZE NODE_RANK"),
    ("AZUREML_RUN_ID=r | MASTER_ADDR=m", "AZUREML_NODE_COUNT WORLD_SIZE NODE_RANK"),
    ("PET_NNODES=2:4", "PET_NNODES"),
    ("PET_NNODES=2", "PET_NODE_RANK PET_MASTER_ADDR"),
    ("LWS_GROUP_SIZE=2 | LWS_LEADER_ADDRESS=l", "LWS_WORKER_INDEX"),
    ("JOB_COMPLETION_INDEX=0 | RLBOOT_NODES=2", "RLBOOT_HEAD"),
    ("JOB_COMPLETION_INDEX=1 | RLBOOT_RANK_OFFSET=1 | RLBOOT_NODES=2 | RLBOOT_HEAD=h", "RLBOOT_RANK_OFFSET"),
    ("NODE_RANK=0 | WORLD_SIZE=2 | MASTER_ADDR=m", "NNODES"),
    ("NNODES=2 | RANK=0 | MASTER_ADDR=m", "NODE_RANK"),
    ("NNODES=1 | LOCAL_RANK=1", "LOCAL_RANK"),
    ("NNODES=localhost", "NNODES"),
    ("SLURM_STEP_NODELIST=n1 n2", "SLURM_STEP_NODELIST"),
    ('SM_HOSTS=["a",null] | SM_CURRENT_HOST=a', "SM_HOSTS"),
    ("SM_RESOURCE_CONFIG={}", "current_host hosts"),
    (vertex("worker", 0, chief=[":1"], worker=["w:1"]), "CLUSTER_SPEC"),
    ("AZUREML_RUN_ID=r | RANK=1", "NODE_RANK"),
    ("AZUREML_NODE_COUNT=2 | WORLD_SIZE=16 | LOCAL_RANK=3", "AZUREML_NODE_COUNT WORLD_SIZE LOCAL_RANK"),
]


def found(env, root):
    cluster = discover(Surroundings(env, root, "box7.example"))
    return cluster.platform, cluster.nodes, cluster.rank, cluster.head


@pytest.mark.parametrize("case", FOUND, ids=lambda case: case[1])
def test_the_cluster_is_found(case, tmp_path):
    assert found(variables(case[0]), tmp_path) == case[1:]


@pytest.mark.parametrize(("env", "names"), REFUSED)
def test_half_set_or_contradictory_variables_are_named(env, names, tmp_path):
    with pytest.raises(UsageError) as caught:
        found(variables(env), tmp_path)
    assert [name for name in names.split() if name not in str(caught.value)] == []


def tractorun(root, twice=True, **changes):
    config = {"mesh": {"node_count": 3, "process_per_node": 1}, "node_index": 2, "yt_client_config": "hunter2"}
    text = json.dumps(config | changes)
    (root / "config.json").write_text(json.dumps(text) if twice else text)
    return {"TRACTO_CONFIG": "/config.json", "MASTER_ADDR": "m", "WORLD_SIZE": "3"}


@pytest.mark.parametrize("twice", [True, False])
def test_tractoruns_file_may_be_encoded_twice(tmp_path, twice):
    assert found(tractorun(tmp_path, twice), tmp_path) == ("tractorun", 3, 2, "m")


@pytest.mark.parametrize(
    ("config", "env", "name"),
    [
        ({"mesh": {"node_count": 3, "process_per_node": 8}}, {}, "process_per_node"),
        ({"node_index": "hunter2"}, {}, "node_index"),
        ({}, {"NODE_RANK": "0"}, "NODE_RANK.*node_index"),
        ({}, {"MASTER_ADDR": ""}, "MASTER_ADDR"),
    ],
)
def test_tractoruns_errors_never_quote_its_file(tmp_path, config, env, name):
    with pytest.raises(UsageError, match=name) as caught:
        found(tractorun(tmp_path, **config) | env, tmp_path)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_command_reads_files_under_its_root(tmp_path, encoding):
    (file := tmp_path / RESOURCE_CONFIG.lstrip("/")).parent.mkdir(parents=True)
    file.write_text(json.dumps({"current_host": "b", "hosts": ["b", "a"]}, indent=1), encoding, newline="\r\n")
    done = rlboot("discover", "--json", "--root", tmp_path)
    assert json.loads(done.stdout) == {"platform": "sagemaker", "nodes": 2, "rank": 1, "head": "a"}
    contradicted = rlboot("discover", "--json", "--root", tmp_path, env={"SM_CURRENT_HOST": "a"})
    assert contradicted.returncode == 64
    assert contradicted.stdout == ""


@pytest.mark.parametrize(
    ("hostlist", "hosts"),
    [("n[08-10]", "n08 n09 n10"), ("n[8-10,3]x, y", "n8x n9x n10x n3x y"), ("r[0-1]b[1-2]", "r0b1 r0b2 r1b1 r1b2")],
)
def test_slurms_host_lists_keep_their_order_and_width(hostlist, hosts):
    assert expand(hostlist, "list") == hosts.split()


NAMES = sorted({name for text, *_ in FOUND + REFUSED for name in variables(text)})
VALUES = st.sampled_from(["0", "1", "2", "-1", "1:1", "a,b", "a[1-2]", "[]", "{}", "null", '{"cluster": 1}', "٢"])


@given(st.dictionaries(st.sampled_from(NAMES), VALUES | st.text("[]{}\",-:a1'", max_size=8), max_size=6))
def test_any_environment_gives_a_sound_cluster_or_a_usage_error(tmp_path_factory, env):
    try:
        platform, nodes, rank, head = found(env, tmp_path_factory.getbasetemp())
    except UsageError:
        return
    assert platform in {known.name for known in PLATFORMS}
    assert 0 <= rank < (nodes or 1)
    assert head or rank == 0
