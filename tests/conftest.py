import pytest
from hypothesis import settings

from support.programs import rlbake

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def no_docker_by_accident(request, monkeypatch, tmp_path):
    if not request.node.get_closest_marker("docker"):
        monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-docker.sock")


def built(target):
    done = rlbake("build", target, timeout=3000)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture(scope="session")
def slim():
    return built("slim")


@pytest.fixture(scope="session")
def cuda():
    return built("cuda")
