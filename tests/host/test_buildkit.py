import pytest

from rlbake.image import buildkit
from rlbake.image.progress import Progress
from support.programs import write_program


def docker_client(folder, version, *, buildx):
    answers = (
        f'--version) echo "Docker version {version}, build x" ;; context) echo desk ;; buildx) exit {int(not buildx)}'
    )
    return str(write_program(folder / "docker", f'#!/bin/sh\ncase "$1" in {answers} ;; esac\n'))


@pytest.fixture(autouse=True)
def two_folders_on_path(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}/first:{tmp_path}/second")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def test_buildx_is_used_with_the_daemons_own_builder(tmp_path):
    docker = docker_client(tmp_path / "first", "28.2.2", buildx=True)
    assert buildkit.installed().command == (docker, "buildx", "build", "--builder=desk")


def test_an_older_client_further_down_the_path_will_do(tmp_path):
    docker_client(tmp_path / "first", "28.2.2", buildx=False)
    older = docker_client(tmp_path / "second", "20.10.24", buildx=False)
    assert buildkit.installed().command == (older, "build")


def test_a_new_client_without_buildx_will_not(tmp_path):
    docker_client(tmp_path / "first", "23.0.0", buildx=False)
    assert buildkit.installed() is None


def test_progress_names_each_step_once_and_keeps_the_failed_ones_output():
    progress = Progress()
    output = """\
#1 [internal] load build definition from Dockerfile
#1 DONE 0.0s
#7 [stage-2  4/12] RUN --mount=type=secret,id=network --mount=source=images/cuda/torch.lock,target=/lock x
#7 DONE 75.2s
#7 DONE 75.3s
#8 [stage-2  5/12] COPY scripts /opt
#8 CACHED
#9 [stage-2 10/12] RUN --mount=type=tmpfs,target=/tmp     python /verify.py
#9 0.52 Traceback (most recent call last):
#9 0.53 ImportError: undefined symbol
#9 ERROR: executor failed running [/bin/sh -c python /verify.py]: exit code: 1"""
    shown = [text.strip() for line in output.splitlines() if (text := progress.read(line))]
    assert shown == ["1 min 15 s  install torch.lock", "cached  COPY scripts /opt"]
    assert progress.failed.title == "RUN python /verify.py"
    assert list(progress.failed.output) == ["Traceback (most recent call last):", "ImportError: undefined symbol"]
