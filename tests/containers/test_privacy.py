"""A cluster talks only to itself. The trace is of system calls, so it shows even attempts that find no route."""

import re
import secrets
from contextlib import contextmanager

import pytest

from support.cluster import Cluster, docker
from support.programs import run

pytestmark = [pytest.mark.docker, pytest.mark.long]

STRACE = ["--follow-forks", "--seccomp-bpf", "--decode-fds=socket", "--strings-in-hex=all", "--string-limit=300"]
STRACE += ["--trace=connect,sendto,sendmsg,sendmmsg", "--signal=none", "--output=/trace"]
# Ray's reporters wake within the first seconds, so the job stays a while.
JOB = "import ray, time; ray.init(); ray.get([ray.remote(lambda: time.sleep(10)).remote() for _ in range(12)])"


@contextmanager
def with_strace(image):
    name = f"rlbake-test-{secrets.token_hex(4)}"
    install = "apt-get update && apt-get install --yes --no-install-recommends strace"
    docker("run", f"--name={name}", "--network=host", "--entrypoint=sh", image, "-c", install)
    docker("commit", '--change=ENTRYPOINT ["strace"]', name, name)
    docker("rm", name)
    try:
        yield name
    finally:
        run("docker", "rmi", name)


@pytest.fixture(scope="module")
def traced(slim):
    with with_strace(slim) as image:
        yield image


def unhex(text):
    return bytes.fromhex(text.replace("\\x", ""))


def whole_calls(trace):
    """strace splits a call in two when another thread's comes between."""
    begun = {}
    for line in trace.splitlines():
        thread = line.partition(" ")[0]
        if line.endswith("<unfinished ...>"):
            begun[thread] = line
        else:
            yield begun.pop(thread, "") + line
    yield from begun.values()


def contacts(trace):
    """The addresses dialled or sent to, and the names looked up."""
    addresses, names, peers = set(), set(), {}
    for call in whole_calls(trace):
        if not (found := re.search(r" (connect|send\w+)\(\d+<(TCP|UDP)\w*:\[(\S*?)\]>", call)):
            continue
        verb, protocol, socket = found.groups()
        literals = re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', call)
        named = {unhex(text).decode() if "\\x" in text else text for text in literals}
        if protocol == "TCP":
            addresses |= named
        elif verb == "connect":  # to connect a UDP socket sends nothing: Ray does it to learn its own address
            peers[socket] = named
        else:
            # strace describes a socket by its two ends, or by the inode that it had when it was connected.
            addresses |= named or set(re.findall(r"->\[?([^\]]+)\]?:\d+$", socket)) or peers[socket]
            names |= {question(unhex(packet)) for packet in re.findall(r'"((?:\\x..){17,})"', call)}
    return {address.removeprefix("::ffff:") for address in addresses}, names


def question(packet):
    labels, rest = [], packet[12:]
    while rest[0]:
        labels.append(rest[1 : 1 + rest[0]].decode())
        rest = rest[1 + rest[0] :]
    return ".".join(labels)


def strangers(cluster, *job, env=None):
    ranks = range(cluster.size)
    cluster.start_all(*STRACE, "rlboot", *job, env=env)
    assert set(cluster.exit_codes()) == {0}
    members = [member["address"] for member in cluster.report(0)["members"]]
    addresses, names = contacts("".join(cluster.file(rank, "/trace") for rank in ranks))
    assert addresses >= set(members)
    assert "algo-1" in names
    own_names = {
        *cluster.hosts,
        *(docker("inspect", "--format={{.Config.Hostname}}", cluster.name(r)) for r in ranks),
    }
    own_names |= {".".join(reversed(address.split("."))) + ".in-addr.arpa" for address in members}
    # 127.0.0.11 is Docker's own name server.
    return addresses - {*members, "127.0.0.1", "::1", "127.0.0.11"}, names - own_names


def test_a_cluster_dials_and_looks_up_only_its_own_nodes(traced):
    with Cluster(traced) as cluster:
        addresses, names = strangers(cluster, "python", "-c", JOB)
    assert addresses == set()
    assert names == set()


def test_so_does_the_trainer_with_all_its_libraries(cuda):
    with with_strace(cuda) as image, Cluster(image, size=2) as cluster:
        job = ("grpo.sh", "trainer.total_training_steps=1")
        addresses, names = strangers(cluster, *job, env={"RLBOOT_REHEARSE": 1})
    assert addresses == set()
    assert names == set()


def test_the_trace_would_catch_a_stray(slim, traced):
    with Cluster(traced) as cluster:
        cluster.start_other("stray", "--network-alias=stray", "--entrypoint=python", slim, "-m", "http.server", "80")
        address = cluster.address("stray")
        job = "import ray, socket; ray.init(); socket.create_connection(('stray', 80))"
        addresses, names = strangers(cluster, "python", "-c", job)
    assert addresses == {address}
    assert names == {"stray"}
