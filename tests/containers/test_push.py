"""Real Docker and a real registry, with moto as ECR's API."""

import base64
import json
import re

import pytest
import requests

from support import aws, guides
from support.cluster import docker
from support.programs import rlbake, run
from support.registry import PASSWORD, as_ecr, pushed, small_image

pytestmark = pytest.mark.docker

ONE_IMAGE = 2  # uploads: its layer and its configuration
MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"


@pytest.fixture
def registry(tmp_path, moto, monkeypatch):
    with as_ecr(tmp_path, monkeypatch) as front:
        yield front


def uploads(registry):
    return [path for method, path in registry.seen if method == "PATCH"]


def test_a_push_creates_the_repository_and_the_next_uploads_nothing(registry, tmp_path):
    image = small_image()
    first = pushed(image, "--repository", "team/grpo")
    assert first["uri"] == f"{registry.host}/team/grpo@{first['digest']}"
    assert first["tag"] == "v1"
    assert first["media_type"] == MANIFEST
    assert first["layers_uploaded"] == 1
    assert [each["repositoryName"] for each in aws.client("ecr").describe_repositories()["repositories"]] == [
        "team/grpo"
    ]
    again = rlbake("push", image, "--repository", "team/grpo")
    assert again.stdout == f"{first['uri']}\n"
    assert len(uploads(registry)) == ONE_IMAGE
    assert not (tmp_path / "docker").exists()


def test_zstd_sends_only_new_layers_also_where_gzip_has_been(registry, tmp_path):
    def layers(done):
        url = f"http://{registry.host}/v2/rlbake-push-test/manifests/{done['digest']}"
        return requests.get(url, auth=("AWS", PASSWORD), headers={"Accept": done["media_type"]}).json()["layers"]

    pushed(image := small_image())
    first = pushed(image, "--compression=zstd")
    assert [layer["mediaType"] for layer in layers(first)] == ["application/vnd.oci.image.layer.v1.tar+zstd"]
    assert (first["layers_uploaded"], first["layers_present"]) == (1, 0)

    (tmp_path / "Dockerfile").write_text(f"FROM {image}\nCOPY Dockerfile /\n")
    docker("build", "--tag=rlbake-push-test:v2", tmp_path)
    registry.seen.clear()
    second = pushed("rlbake-push-test:v2", "--compression=zstd")
    assert layers(second)[0] == layers(first)[0]
    assert (second["layers_uploaded"], second["layers_present"]) == (1, 1)
    assert sum(method == "POST" for method, _path in registry.seen) == ONE_IMAGE


@pytest.mark.parametrize("compressions", [["gzip"], ["gzip", "zstd"], ["zstd", "gzip"]], ids=",".join)
def test_submit_pins_what_was_pushed_last_and_refuses_what_was_not(registry, compressions):
    submit = ["submit", "sagemaker", image := small_image(), "--instance=ml.p5.48xlarge", "--output=s3://bucket/runs"]
    submit += [f"--role=arn:aws:iam::{aws.ACCOUNT}:role/job", "--name=pinned", "--no-wait", "--", "grpo.sh"]
    refused = rlbake(*submit)
    assert refused.returncode == 64
    assert "rlbake push" in refused.stderr
    uri = [pushed(image, f"--compression={each}")["uri"] for each in compressions][-1]
    assert (done := rlbake(*submit)).stdout == "pinned\n", done.stderr
    job = aws.client("sagemaker").describe_training_job(TrainingJobName="pinned")
    assert job["AlgorithmSpecification"]["TrainingImage"] == uri


@pytest.mark.long
def test_the_printed_digest_pulls_back_and_runs_and_serves_as_a_base(slim, registry, tag, tmp_path):
    (src := tmp_path / "src").mkdir()
    (src / "main.py").write_text(f"print({tag!r})")
    assert rlbake("build", "slim", "--tag", tag, "--src", src).returncode == 0
    uri, image_id = pushed(tag)["uri"], docker("inspect", "--format={{.Id}}", tag)
    docker("rmi", "--force", image_id)
    done = rlbake("run", uri, "--nodes=2", "--offline", "--out", tmp_path / "out", "--", "main.py")
    assert done.returncode == 0
    assert done.stdout == f"node-0 | {tag}\n"
    assert "Pulling" in done.stderr
    docker("rmi", "--force", image_id)
    assert "has no HIP torch" in rlbake("build", "rocm", "--base", uri).stderr  # so it was pulled, and its step ran


def test_an_immutable_tag_is_caught_before_any_upload_unless_the_image_is_the_same(registry):
    aws.client("ecr").create_repository(repositoryName="rlbake-push-test", imageTagMutability="IMMUTABLE")
    first = pushed(small_image())
    url = f"http://{registry.host}/v2/rlbake-push-test/manifests/v1"
    manifest = requests.get(url, auth=("AWS", PASSWORD), headers={"Accept": MANIFEST}, timeout=10).text
    aws.client("ecr").put_image(repositoryName="rlbake-push-test", imageManifest=manifest, imageTag="v1")
    assert pushed("rlbake-push-test:v1")["uri"] == first["uri"]
    refused = rlbake("push", small_image())
    assert refused.returncode == 64
    assert "immutable" in refused.stderr
    assert len(uploads(registry)) == ONE_IMAGE
    assert pushed("rlbake-push-test:v1", "--tag", "v2")["tag"] == "v2"


@pytest.mark.parametrize("how", ["--compression=gzip", "--compression=zstd"])
def test_another_registry_takes_the_users_login_and_a_wrong_password_is_said(registry, tmp_path, monkeypatch, how):
    def log_in(password):
        (tmp_path / "docker").mkdir(exist_ok=True)
        auth = base64.b64encode(f"AWS:{password}".encode()).decode()
        (tmp_path / "docker/config.json").write_text(json.dumps({"auths": {registry.host: {"auth": auth}}}))

    monkeypatch.delenv("RLBAKE_ECR_REGISTRY")
    log_in("wrong")
    refused = rlbake("push", image := small_image(), "--registry", registry.host, how)
    assert refused.returncode == 1
    assert refused.stdout == ""
    assert f"docker login {registry.host}" in refused.stderr
    assert "Trying again" not in refused.stderr
    log_in(PASSWORD)
    place = f"{registry.host}/team"
    assert pushed(image, "--registry", place, how)["repository"] == f"{place}/rlbake-push-test"
    assert aws.client("ecr").describe_repositories()["repositories"] == []


def test_throttling_by_the_api_and_by_the_registry_is_waited_out(registry, moto):
    from_api = iter([aws.error("ThrottlingException", "Rate exceeded")] * 2)
    from_registry = iter([(429, {"errors": [{"code": "TOOMANYREQUESTS", "message": "Rate exceeded"}]})])
    moto.intercept = lambda _request: next(from_api, None)
    registry.intercept = lambda request: next(from_registry, None) if "/manifests/" in request.path else None
    done = rlbake("push", small_image())
    assert done.returncode == 0, done.stderr
    assert "Trying again" in done.stderr
    assert len(uploads(registry)) == ONE_IMAGE


@pytest.mark.parametrize("comes_back", [True, pytest.param(False, marks=pytest.mark.long)])
def test_a_registry_that_dies_in_the_middle_is_waited_for_and_never_a_success(registry, comes_back):
    def intercept(request):
        if request.command == "PATCH" and len(uploads(registry)) == 1:
            registry.real.kill()
        elif comes_back and len(uploads(registry)) == 1 and request.command == "POST":
            registry.real.kill()
            registry.real.start()

    registry.intercept = intercept
    done = rlbake("push", small_image(), timeout=900)
    assert done.returncode == (0 if comes_back else 1), done.stderr
    assert ("@sha256:" in done.stdout) == comes_back
    assert comes_back or "did not finish" in done.stderr


@pytest.mark.parametrize(
    ("env", "denied", "words"),
    [
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, None, "No AWS credentials"),
        ({"AWS_DEFAULT_REGION": None}, None, "No AWS region"),
        ({"AWS_PROFILE": "absent"}, None, "absent"),
        ({}, "CreateRepository", "AWS denied ecr:CreateRepository."),
        ({}, "DescribeRepositories", "AWS denied ecr:DescribeRepositories."),
    ],
)
def test_trouble_with_aws_gets_a_sentence(registry, moto, monkeypatch, env, denied, words):
    for name, value in env.items():
        monkeypatch.delenv(name) if value is None else monkeypatch.setenv(name, value)
    moto.intercept = lambda request: aws.operation(request) == denied and aws.error("AccessDeniedException")
    done = rlbake("push", small_image())
    assert done.stdout == ""
    assert words in done.stderr
    assert "Traceback" not in done.stderr
    assert registry.seen == []


def test_a_denial_by_the_registry_names_the_action(registry):
    message = "User: someone is not authorized to perform: ecr:InitiateLayerUpload on resource: repository"
    registry.intercept = lambda r: r.command == "POST" and (403, {"errors": [{"code": "DENIED", "message": message}]})
    done = rlbake("push", small_image())
    assert done.returncode == 1, done.stderr
    assert "AWS denied ecr:InitiateLayerUpload." in done.stderr


@pytest.mark.parametrize("command", guides.shown_for("push"))
def test_the_pushes_in_the_docs(registry, command, tmp_path):
    """With a small image in place of cuda, and this registry in place of GitHub's."""
    if "ghcr.io" in command:
        assert run("docker", "login", "-u", "AWS", "--password-stdin", registry.host, input=PASSWORD).returncode == 0
    local = re.sub("cuda|grpo:v1|trl:v1", small_image(), command).replace("ghcr.io", registry.host)
    assert re.fullmatch(rf"{registry.host}/\S+@sha256:\w+\n", guides.follow(local, tmp_path).stdout)
