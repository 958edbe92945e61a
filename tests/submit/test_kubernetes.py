import json
import re
from datetime import datetime

import kubernetes_validate
import pytest
import yaml
from hypothesis import given

from rlbake.schedulers.kubernetes import manifests
from rlbake.schedulers.kubernetes.job import KubernetesJob
from support.jobs import IMAGE, commands, job, words
from support.programs import rlbake, rlboot, write_program

EVERYTHING = ["--namespace=team", "--results=out", "-v", "data:/data:ro", "--resource=memory=900Gi", "--gpus=4"]
EVERYTHING += [
    "--node-selector=pool=y",
    "--pull-secret=pull",
    "--service-account=job",
    "--queue=gpus",
    "--label=team=y",
    "-e",
    "A=1e3",
    "--time-limit=2h",
]


def objects(text):
    return {each["kind"]: each for each in yaml.safe_load_all(text)}


def rendered(job, options, secrets):
    return manifests.as_yaml([*manifests.companions(indexed := manifests.indexed_job(job, options), secrets), indexed])


def container(found):
    return found["Job"]["spec"]["template"]["spec"]["containers"][0]


def as_the_kubelet_expands(text):
    return re.sub(r"\$\$|\$\(\w+\)", lambda found: "$" if found[0] == "$$" else "EXPANDED", text)


@pytest.mark.parametrize(
    ("image", "flags", "limits"),
    [
        ("cuda", EVERYTHING, {"nvidia.com/gpu": "4", "memory": "900Gi"}),
        ("MI300", [], {"amd.com/gpu": "8"}),
        (IMAGE, ["--gpus=2", "--gpu-vendor=AMD"], {"amd.com/gpu": "2"}),
        ("slim", [], None),
    ],
)
def test_manifests_pass_the_schema_and_ask_for_the_vendors_gpus(image, flags, limits):
    found = objects(rlbake("submit", "kubernetes", image, "--nodes=3", *flags, "--dry-run", "--", "grpo.sh").stdout)
    assert list(found) == ["Secret", "Service", "Job"]
    for each in found.values():
        kubernetes_validate.validate(each, kubernetes_validate.latest_version(), strict=True)
    assert container(found).get("resources", {}).get("limits") == limits


def test_a_pod_finds_its_cluster_and_is_never_restarted_alone():
    found = objects(rendered(job(), manifests.Options(), {"RLBOOT_TOKEN": ""}))
    env = {each["name"]: each["value"] for each in container(found)["env"]} | {"JOB_COMPLETION_INDEX": "2"}
    spec = found["Job"]["spec"]
    pod = spec["template"]["spec"]
    assert json.loads(rlboot("discover", "--json", env=env).stdout) == {
        "platform": "indexed-job",
        "nodes": spec["completions"],
        "rank": 2,
        "head": f"{found['Job']['metadata']['name']}-0.{found['Service']['metadata']['name']}",
    }
    assert pod["subdomain"] == "my-job"
    assert spec["parallelism"] == 3
    assert spec["backoffLimit"] == 0
    assert pod["restartPolicy"] == "Never"
    assert pod["volumes"] == [{"name": "shm", "emptyDir": {"medium": "Memory"}}]


@given(commands, words)
def test_any_argument_and_variable_arrives_unchanged(command, value):
    found = objects(rendered(job(command, env={"A": value}), manifests.Options(), {"B": value}))
    assert list(map(as_the_kubelet_expands, container(found)["args"])) == command
    assert as_the_kubelet_expands(container(found)["env"][-1]["value"]) == value == found["Secret"]["stringData"]["B"]


def test_a_pod_requests_a_little_and_may_lock_memory_for_rdma():
    def pod(*flags):
        return container(objects(rlbake("submit", "kubernetes", IMAGE, "--gpus=4", *flags, "--dry-run").stdout))

    assert pod()["resources"]["requests"] == {"cpu": "8", "memory": "32Gi"}
    assert "securityContext" not in pod()
    own = pod("--resource=memory=1Gi", "--resource=vpc.amazonaws.com/efa=4", "--request=cpu=1")
    assert own["resources"]["requests"] == {"cpu": "1"}
    assert own["securityContext"] == {"capabilities": {"add": ["IPC_LOCK"]}}


def test_labels_go_on_the_job_and_its_pods_and_the_queue_on_the_job():
    found = objects(rendered(job(), manifests.Options(labels={"team": "a"}, queue="gpus"), {}))["Job"]
    assert found["metadata"]["labels"].items() >= {"team": "a", "kueue.x-k8s.io/queue-name": "gpus"}.items()
    assert found["spec"]["template"]["metadata"]["labels"] == {"team": "a"}


def test_kubectl_gets_a_fresh_token_and_the_secrets_on_its_stdin(tmp_path):
    write_program(tmp_path / "kubectl", f'#!/bin/sh\necho "$@" >>{tmp_path}/calls; /bin/cat >{tmp_path}/sent\n')
    submit = ["submit", "kubernetes", IMAGE, "--gpus=8", "--name=mine", "-e", "MINE", "--", "grpo.sh"]
    sent = []
    for _ in range(2):
        assert rlbake(*submit, env={"PATH": str(tmp_path), "MINE": "hunter2"}).stdout == "mine\n"
        sent.append(objects((tmp_path / "sent").read_text())["Secret"]["stringData"])
    assert sent[0]["MINE"] == "hunter2"
    assert len(sent[0]["RLBOOT_TOKEN"]) == 64
    assert sent[0] != sent[1]
    assert "hunter2" not in (tmp_path / "calls").read_text()
    write_program(tmp_path / "kubectl", "#!/bin/sh\necho 'quota exceeded'; exit 1\n")
    refused = rlbake(*submit, env={"PATH": str(tmp_path), "MINE": "hunter2"})
    assert refused.returncode == 1
    assert "quota exceeded" in refused.stderr


@pytest.mark.parametrize("zone", ["Z", "+08:00", "-07:00"])
def test_each_line_of_a_pod_is_shown_once_in_any_time_zone(zone):
    def at(line):
        return datetime.fromisoformat(line.split()[0])

    class Kubectl:
        def run(self, *arguments):
            since = arguments[-1].partition("--since-time=")[2] or "2000-01-01T00:00:00Z"
            return "".join(line for line in written if at(line) >= at(since))

    followed, written, shown = KubernetesJob("", "team", "mine"), [], []
    followed._kubectl = Kubectl()
    for number in range(9):
        written.append(f"2026-01-01T12:00:0{number // 3}.{number}23456789{zone} line {number}\n")
        shown += followed._new_lines_of("node-0", "pod") if number % 2 == 0 else []
    assert shown == [f"line {number}" for number in range(9)]


@pytest.mark.parametrize("text", ["y", "N", "on", "off", "Yes", "null", "1e3", "0o7"])
def test_a_string_that_some_parser_takes_for_another_type_is_quoted(text):
    assert f'"{text}": "{text}"\n' in rendered(job(), manifests.Options(node_selector={text: text}), {})
