"""On real Ray: a script that was written for one machine means the same on a cluster, and under `check`."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.cluster import Cluster
from support.programs import run

pytestmark = pytest.mark.docker
long = pytest.mark.long

MOUNT = f"--volume={Path(__file__).parent}/inside/look.py:/opt/ml/code/look.py:ro"
SECRET = "hunter2 '${HOME}'"
# The secret is put together here, since the script itself is on a command line.
EXPORTS = """
set -e
export JUDGE="hunter$((1 + 1)) '\\${HOME}'" NCCL_IB_HCA=mlx5 NCCL_SOCKET_IFNAME=mine RANK=7 TASKS="the script's"
export PYTHONPATH=lib LD_LIBRARY_PATH=/mine:$LD_LIBRARY_PATH MKL_NUM_THREADS=3 RAY_ADDRESS=http://localhost:8265
unset GONE; export LAZY_LEGACY_OP=mine
mkdir sub; cd sub
"""
USUAL = f"""{EXPORTS}
ray stop --force
ray start --head --include-dashboard=false --resources='{{"judge": 1}}'
INLINE=1 python ../look.py exports
cd ..; export OWN="the script's"
ray job submit --address=http://algo-1:8265 --runtime-env-json='{{"env_vars": {{"OWN": "job"}}}}' --working-dir . \\
    -- bash -c 'LATER=1 python look.py submitted 3'
"""
UNUSUAL = f"""
python look.py unchanged
{EXPORTS}
python ../look.py job-config
printf 'def hook(env):\\n    return {{"env_vars": {{"OWN": "hook"}}}}' > /tmp/mine.py
PYTHONPATH=/tmp RAY_RUNTIME_ENV_HOOK=mine.hook python ../look.py own-hook
pip install --no-index pip; python -m pip install --no-index pip
ray start --head --port=7000 --dashboard-port=8300 --block &
until ray status --address=127.0.0.1:7000 && (: </dev/tcp/127.0.0.1/8300); do sleep 1; done
kill -0 $!
ray start --address=algo-1:7000 --block
python -m ray.scripts.scripts job submit --address=http://127.0.0.1:8300 --submission-id=mine -- python ../look.py there
ray job status mine
python -c 'from ray.job_submission import JobSubmissionClient as C; print("JOBS", len(C().list_jobs()) > 0)'
ray stop; wait
"""


def ran(image, script, labels, **env):
    with Cluster(image, size=2) as cluster:
        for rank in (1, 0):
            own = {"GONE": "1", "LD_LIBRARY_PATH": f"/node{rank}", **env}
            cluster.start(rank, "bash", "-c", script, env=own, options=[MOUNT])
        codes = cluster.exit_codes()
        seen = {label: json.loads(cluster.file(0, f"/tmp/{label}.json")) for label in labels}
        return SimpleNamespace(codes=codes, log=cluster.log(0), seen=seen)


@pytest.fixture(scope="module")
def usual(slim):
    return ran(slim, USUAL, ["exports", "submitted"])


@pytest.fixture(scope="module")
def unusual(slim):
    return ran(slim, UNUSUAL, ["unchanged", "job-config", "own-hook", "there"], RAY_ADDRESS="http://127.0.0.1:8265")


def on_workers(job, label, name):
    return [worker.get(name) for worker in job.seen[label]["workers"]]


@pytest.mark.parametrize(
    ("label", "name", "value"),
    [
        ("exports", "JUDGE", SECRET),
        ("exports", "leaks", []),
        ("exports", "NCCL_IB_HCA", "mlx5"),
        ("exports", "INLINE", "1"),
        ("exports", "EDITED", "in Python"),
        ("exports", "TORCH_CUDA_ARCH_LIST", None),
        ("exports", "LAZY_LEGACY_OP", "mine"),
        ("exports", "GONE", None),
        ("exports", "cwd", "/opt/ml/code/sub"),
        ("exports", "PYTHONPATH", "/opt/ml/code/sub/lib"),
        ("exports", "NCCL_SOCKET_IFNAME", "eth0"),
        ("exports", "RANK", None),
        ("exports", "TASKS", "the task's"),
        ("exports", "HOOK_SAW", SECRET),
        ("submitted", "JUDGE", SECRET),
        ("submitted", "leaks", []),
        ("submitted", "GONE", None),
        ("submitted", "LATER", "1"),
        ("submitted", "OWN", "job"),
        ("submitted", "MKL_NUM_THREADS", "5"),
        ("submitted", "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES", None),
    ],
)
def test_what_a_worker_on_each_node_sees(usual, label, name, value):
    assert on_workers(usual, label, name) == [value, value]


@pytest.mark.parametrize("label", ["exports", "submitted"])
def test_a_search_path_grows_from_each_nodes_own(usual, label):
    assert sorted(on_workers(usual, label, "LD_LIBRARY_PATH")) == ["/mine:/node0", "/mine:/node1"]


def test_a_submitted_jobs_own_variables_win_in_its_entrypoint_too(usual):
    assert usual.seen["submitted"]["driver"]["OWN"] == "job"


def test_a_submitted_jobs_exit_code_is_everyones(usual):
    assert usual.codes == [3, 3]


@pytest.mark.parametrize("line", ["leave it as it is", "cannot apply --resources", "starting Ray's dashboard"])
def test_it_is_said_once(usual, line):
    assert usual.log.count(line) == 1


@long
def test_a_script_that_runs_its_own_ray_in_the_background_succeeds(unusual):
    assert unusual.codes == [0, 0]


@long
def test_a_driver_that_changed_nothing_has_no_runtime_env(unusual):
    assert unusual.seen["unchanged"]["runtime_env"] == {}


@long
@pytest.mark.parametrize(("label", "own"), [("job-config", "job config"), ("own-hook", "hook"), ("there", None)])
def test_the_exports_are_added_to_the_users_own_runtime_env(unusual, label, own):
    seen = [(worker.get("OWN"), worker["JUDGE"], worker["cwd"]) for worker in unusual.seen[label]["workers"]]
    assert seen == [(own, SECRET, "/opt/ml/code/sub")] * 2


@long
@pytest.mark.parametrize("line", ["reaches only the head", "not on port 7000", "JOBS True"])
def test_the_log_has_it_once(unusual, line):
    assert unusual.log.count(line) == 1


def checked(image, script):
    """The script's output, and its notes, in the environment that `check` gives it."""
    env = ["RLBOOT_ATTEMPT=1", "RLBOOT_CHECK=1", "RLBOOT_EVENTS=/tmp/events", "RLBOOT_GPU_NODES=2"]
    options = ["--rm", "--network=none", "--entrypoint=bash", *(f"--env={each}" for each in env)]
    script = f"touch /tmp/events; (set -e\n{script}\n); echo EXIT $?; cat /tmp/events"
    done = run("docker", "run", *options, "--env=RLBOOT_GPUS_PER_NODE=8", image, "-c", script)
    print(done.stderr)
    return done.stdout


def test_under_check_a_script_gets_past_ray_and_pip_to_its_job(slim):
    script = """
ray stop; ray start --head --block; ray status | grep -q /16.0
pip install math-verify
mkdir sub; export A=script B=script
ray job submit --no-wait --working-dir sub --runtime-env-json '{"env_vars": {"B": "job"}}' -- \\
    python -c 'import os; print(*map(os.getenv, ["A", "B", "RLBOOT_CHECK_SUPPLIER"]), os.getcwd()); exit(3)'
"""
    output = checked(slim, script)
    assert "script job the script's `pip install` /opt/ml/code/sub\nEXIT 3" in output
    notes = [json.loads(line)["finding"]["kind"] for line in output.splitlines() if line.startswith("{")]
    assert notes == ["warning", "not checked"]


@long
@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("ray job submit --runtime-env=$PWD/verl/trainer/runtime_env.yaml -- true", "EXIT 1"),
        ("pip install -r absent.txt", "EXIT 1"),
        (
            """ray job submit --runtime-env-json='{"pip": ["x"]}' -- printenv RLBOOT_CHECK_SUPPLIER""",
            "the job's runtime env\nEXIT 0",
        ),
        (
            "mkdir -p /tmp/verl/trainer; touch /tmp/verl/__init__.py\n"
            "echo 'env_vars: {A: shipped}' > /tmp/verl/trainer/runtime_env.yaml\n"
            "PYTHONPATH=/tmp ray job submit --runtime-env=$PWD/verl/trainer/runtime_env.yaml -- printenv A",
            "shipped\nEXIT 0",
        ),
    ],
)
def test_under_check_what_is_missing_fails_unless_something_supplies_it(slim, script, expected):
    assert expected in checked(slim, script)
