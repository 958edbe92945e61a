"""Whatever happens to one of three real containers, all end with the same code, and say why.

Each test records how long the nodes took to end: `pytest --junitxml` shows it. No test asserts a time.
"""

import time
from datetime import datetime

import pytest

from support.cluster import Cluster, docker

pytestmark = pytest.mark.docker
long = pytest.mark.long

WAIT_FOR_A_FILE = ["sh", "-c", "echo running; until [ -e /tmp/go ]; do sleep 0.1; done"]
RESETTING_RELAY = """
import asyncio, signal, socket, struct
writers = []

async def copy(reader, writer):
    while data := await reader.read(65536):
        writer.write(data)

async def relay(reader, writer):
    try:
        head_reader, head_writer = await asyncio.open_connection("algo-1", 7654)
    except OSError:
        return writer.close()
    writers.extend([writer, head_writer])
    print("relaying", flush=True)
    await asyncio.gather(copy(reader, head_writer), copy(head_reader, writer), return_exceptions=True)

def reset():
    for writer in writers:
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        writer.transport.abort()

async def main():
    asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, reset)
    await (await asyncio.start_server(relay, port=7654)).serve_forever()

asyncio.run(main())
"""


@pytest.fixture
def cluster(slim):
    with Cluster(slim) as cluster:
        yield cluster


@pytest.fixture
def ends(cluster, record_property):
    def ends(code, *ranks, since=None, saying=""):
        ranks, since = ranks or (0, 1, 2), since or time.time()
        assert cluster.exit_codes(*ranks) == [code] * len(ranks)
        finished = docker("inspect", "--format={{.State.FinishedAt}}", *map(cluster.name, ranks)).split()
        record_property("seconds", round(max(datetime.fromisoformat(text).timestamp() for text in finished) - since, 1))
        for rank in ranks:
            assert saying in cluster.report(rank)["message"]
            assert saying in cluster.log(rank)

    return ends


def running(cluster, *command, **how):
    cluster.start_all(*(command or WAIT_FOR_A_FILE), **how)
    cluster.await_log(0, "running\n")


def kill_inside(cluster, rank, name):
    find = f'for p in /proc/[0-9]*; do [ "$(cat $p/comm)" = {name} ] && kill -9 ${{p#/proc/}} && exit; done'
    docker("exec", cluster.name(rank), "sh", "-c", find)


def test_a_child_that_holds_stdout_and_ignores_signals_holds_no_node(cluster, ends):
    running(cluster, "sh", "-c", f"trap '' TERM; sleep 600 & setsid sleep 600 & {WAIT_FOR_A_FILE[2]}")
    since = time.time()
    docker("exec", cluster.name(0), "touch", "/tmp/go")
    ends(0, since=since)


def test_an_unknown_user_on_a_read_only_root_prints_megabytes_of_noise_and_orphans_are_reaped(cluster):
    zombies = "grep -l '^State:.Z' /proc/[0-9]*/status"
    task = "import ray; ray.init(); assert ray.get(ray.remote(lambda: 1).remote()) == 1"
    job = f"set -e; (true &); head -c 20000000 /dev/urandom; python -c '{task}'; ! {zombies}"
    cluster.start_all("sh", "-c", job, options=["--user=4242:4242", "--read-only", "--tmpfs=/tmp"])
    assert cluster.exit_codes() == [0, 0, 0]


@long
def test_a_reset_a_stranger_and_a_passed_signal_disturb_nothing(cluster, ends):
    job = ["sh", "-c", "trap 'echo got USR1' USR1; " + WAIT_FOR_A_FILE[2]]
    token = {"RLBOOT_TOKEN": "right"}
    cluster.start_other("relay", "--network-alias=relay", "--entrypoint=python", cluster.image, "-c", RESETTING_RELAY)
    cluster.start(0, *job, env=token)
    cluster.start(1, *job, env=token)
    by_relay = {"RLBOOT_NODES": "3", "RLBOOT_RANK": "2", "RLBOOT_HEAD": "relay", "RLBOOT_OUTPUT": "/opt/ml/output/data"}
    cluster.start(2, *job, env=token | by_relay)
    cluster.await_log(0, "running\n")
    relayed = cluster.log("relay").count("relaying")
    docker("kill", "--signal=USR1", cluster.name("relay"), cluster.name(0))
    for label, secret in (("guess", "wrong"), ("twin", "right")):
        identity = ["RLBOOT_NODES=3", "RLBOOT_RANK=1", "RLBOOT_HEAD=algo-1", f"RLBOOT_TOKEN={secret}"]
        cluster.start_other(label, *(f"--env={pair}" for pair in identity), cluster.image)
    assert cluster.exit_codes("guess", "twin") == [69, 69]
    assert "RLBOOT_TOKEN is not the same" in cluster.log("guess")
    assert "already taken" in cluster.log("twin")
    cluster.await_log(0, "got USR1")
    time.sleep(4)  # past the time for a redial, so that a loss would have shown
    assert cluster.log("relay").count("relaying") == relayed + 1
    docker("exec", cluster.name(0), "touch", "/tmp/go")
    ends(0)


@long
def test_the_head_may_start_25_seconds_late(cluster):
    cluster.start(1, "true")
    cluster.start(2, "true")
    time.sleep(25)
    cluster.start(0, "true")
    assert cluster.exit_codes() == [0, 0, 0]


@long
def test_the_heads_output_may_go_unread_for_a_minute(cluster):
    timeouts = {"RLBOOT_LOST_TIMEOUT": "10", "RLBOOT_STALL_TIMEOUT": "20"}
    reader = "{ until [ -e /tmp/started ]; do sleep 1; done; sleep 60; head -c 50000000 | wc -c; cat >/dev/null; }"
    job = "touch /tmp/started; head -c 60000000 /dev/zero; test $(awk '/VmHWM/ { print $2 }' /proc/1/status) -lt 60000"
    blocked = f'mkfifo /tmp/out; {reader} </tmp/out & exec rlboot sh -c "$0" >/tmp/out 2>&1'
    cluster.start(0, "-c", blocked, job, env=timeouts, options=["--entrypoint=sh"])
    cluster.start(1, env=timeouts)
    cluster.start(2, env=timeouts)
    assert cluster.exit_codes() == [0, 0, 0]
    assert cluster.log(0).split() == ["50000000"]


@pytest.mark.parametrize(("came", "absent"), [((0, 1), "node 2 (algo-3)"), ((1, 2), "node 0 (algo-1)")])
def test_every_node_names_the_one_that_never_came(cluster, ends, came, absent):
    for rank in came:
        cluster.start(rank, "true", env={"RLBOOT_JOIN_TIMEOUT": "8"})
    ends(69, *came, saying=absent)


@pytest.mark.parametrize("victim", [2, pytest.param(0, marks=long)], ids=["worker", "head"])
def test_a_killed_node_ends_the_others(cluster, ends, victim):
    # This job fails the moment that a peer goes, as a collective would. The loss must still be the verdict.
    running(cluster, "sh", "-c", f"{WAIT_FOR_A_FILE[2]}; exit 1")
    since = time.time()
    docker("kill", cluster.name(victim))
    if victim:
        docker("exec", cluster.name(0), "touch", "/tmp/go")
    ends(70, *({0, 1, 2} - {victim}), since=since, saying=f"node {victim} (algo-{victim + 1})")


@pytest.mark.parametrize(("rank", "daemon"), [(1, "raylet"), pytest.param(0, "gcs_server", marks=long)])
def test_rays_own_death_is_a_lost_node(cluster, ends, rank, daemon):
    running(cluster)
    since = time.time()
    kill_inside(cluster, rank, daemon)
    ends(70, since=since, saying=f"{daemon} was killed by SIGKILL on node {rank}")


@long
def test_a_node_that_is_cut_off_is_lost_and_knows_it(cluster, ends):
    running(cluster, env={"RLBOOT_LOST_TIMEOUT": "6"})
    since = time.time()
    docker("network", "disconnect", cluster.network, cluster.name(2))
    ends(70, since=since, saying="no heartbeat")


@long
@pytest.mark.parametrize("victim", [1, 0], ids=["worker", "head"])
def test_a_frozen_node_is_lost_and_agrees_when_it_thaws(cluster, ends, victim):
    running(cluster, env={"RLBOOT_LOST_TIMEOUT": "6"})
    since = time.time()
    docker("pause", cluster.name(victim))
    ends(70, *({0, 1, 2} - {victim}), since=since, saying=f"node {victim}")
    docker("unpause", cluster.name(victim))
    assert cluster.exit_codes(victim) == [70]


STUCK = """
import ray, threading, time
ray.init()

@ray.remote(num_cpus=0)
class Stuck:
    def deep_in_an_actor(self):
        print("running")
        threading.Event().wait()

actors = [Stuck.options(resources={f"node:{n['NodeManagerAddress']}": 0.01}).remote() for n in ray.nodes()]
calls = [actor.deep_in_an_actor.remote() for actor in actors]
impossible = ray.remote(lambda: 0).options(resources={"unobtainium": 1}).remote()
while True:
    print("(autoscaler +5s) Error: still no room")
    time.sleep(1)
"""


@pytest.mark.parametrize("py_spy", [False, pytest.param(True, marks=long)], ids=["no py-spy", "py-spy"])
def test_a_silent_job_is_ended_with_every_nodes_stacks_and_rays_demands(cluster, ends, py_spy):
    hidden = [] if py_spy else ["--volume=/dev/null:/opt/python/bin/py-spy"]
    running(cluster, "python", "-c", STUCK, env={"RLBOOT_STALL_TIMEOUT": "12"}, options=hidden)
    ends(75, saying="printed nothing")
    assert "warning: the job has been silent" in cluster.log(0)
    for rank in range(3):
        stacks = cluster.file(0, f"/opt/ml/output/data/stacks/node-{rank}.txt")
        assert ("deep_in_an_actor (<string>:9)" if py_spy else "line 9 in deep_in_an_actor") in stacks
    assert "unobtainium" in cluster.file(0, "/opt/ml/output/data/stacks/ray-demands.txt")
    assert cluster.report(0)["cause"] == "unschedulable"


@pytest.mark.parametrize("rank", [2, pytest.param(0, marks=long)], ids=["worker", "head"])
def test_sigterm_to_any_node_stops_all_and_ray_outlives_the_jobs_last_words(cluster, ends, rank):
    last_words = 'python -c \'import ray; ray.init(); print(sum(n["Alive"] for n in ray.nodes()), "alive")\''
    running(cluster, "sh", "-c", f"save() {{ {last_words}; exit; }}; trap save TERM; {WAIT_FOR_A_FILE[2]}")
    since = time.time()
    docker("kill", "--signal=TERM", cluster.name(rank))
    ends(143, since=since, saying=f"SIGTERM to node {rank}")
    assert "3 alive" in cluster.log(0)


@long
def test_a_job_that_ignores_sigterm_is_killed_at_its_deadline(cluster, ends):
    running(cluster, "sh", "-c", f"trap '' TERM; {WAIT_FOR_A_FILE[2]}", env={"RLBOOT_STOP_TIMEOUT": "2"})
    docker("kill", "--signal=TERM", cluster.name(1))
    ends(143)


def test_a_node_with_another_image_is_refused_before_the_job_starts(cluster, ends):
    cluster.start(0, "echo", "running")
    cluster.start(1, "echo", "running")
    cluster.start(2, "echo", "running", env={"RLBAKE_INPUTS": "stale"})
    ends(65, saying="The image on node 2 (algo-3)")
    assert "running\n" not in cluster.log(0)


@long
def test_a_failed_job_is_explained_on_every_node(cluster, ends):
    cluster.start_all("python", "-c", "import absent")
    ends(1, saying="A Python module is not installed.")
    assert cluster.report(2)["evidence"] == "ModuleNotFoundError: No module named 'absent'"


@long
def test_attaching_to_a_running_cluster_stops_nothing(cluster):
    token = {"RAY_AUTH_TOKEN": "0123456789abcdef"}
    running(cluster, env=token)
    address = cluster.address(0)
    attach = [
        "exec",
        f"--env=RAY_ADDRESS={address}:6379",
        "--env=RLBOOT_OUTPUT=/tmp/attached",
        cluster.name(0),
        "rlboot",
    ]
    assert docker(*attach, "sh", "-c", "echo $RLBOOT_NODES") == "3"
    docker("exec", cluster.name(0), "touch", "/tmp/go")
    assert cluster.exit_codes() == [0, 0, 0]
