"""tests/boot also runs on Python 3.10 without rlbake, so nothing imported here may need rlbake or its libraries."""

import os
import secrets

import pytest
from hypothesis import settings

from support import aws, packages
from support.programs import run

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_docker_by_accident(request, monkeypatch, tmp_path):
    if not request.node.get_closest_marker("docker"):
        monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-docker.sock")


@pytest.fixture(autouse=True)
def no_aws_by_accident(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in aws.NOWHERE.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(autouse=True)
def no_jobs_of_the_developers(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "state" / secrets.token_hex(4)))


@pytest.fixture
def moto(monkeypatch):
    pytest.importorskip("moto")
    with aws.moto() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


def built(target):
    from support.images import build

    return build(target).stdout.strip()


@pytest.fixture(scope="session")
def slim():
    return built("slim")


@pytest.fixture(scope="session")
def cuda():
    return built("cuda")


@pytest.fixture
def tag():
    name = f"rlbake-test:{secrets.token_hex(4)}"
    yield name
    tags = run("docker", "inspect", "--format={{join .RepoTags ` `}}", name).stdout.split()
    run("docker", "rmi", name, *(other for other in tags if len(tags) == 2))


@pytest.fixture
def index(tmp_path):
    with packages.private_index(tmp_path) as server:
        yield server
