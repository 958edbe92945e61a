"""The files that the launcher puts on every node: wandb's key, and a rehearsal's tiny model."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from containers.inside.launcher.common import everywhere
from rltrain.verl import scratch, wandb_login

KEY = "a1" * 20
WANDB = f"trainer.logger=[wandb] +{wandb_login.WORKER_ENV_KEY}.WANDB_MODE=offline"
WANDB += " trainer.nnodes=2 trainer.n_gpus_per_node=1"


@pytest.fixture(autouse=True)
def _keys_on_the_fake_disks(nodes, monkeypatch):
    monkeypatch.setattr(wandb_login, "_KEY_FOLDER", nodes.disk)


def value_of(planned, key):
    return Path([word for word in planned.arguments if f"{key}=" in word][-1].partition("=")[2].strip("'"))


def test_the_key_is_private_never_shown_and_left_for_each_nodes_rlboot_to_remove(launch, nodes):
    planned = launch(WANDB, WANDB_API_KEY=KEY)
    netrc = value_of(planned, "NETRC")
    assert all(KEY in text for text in everywhere(nodes, Path.read_text, netrc))
    assert [stat.st_mode & 0o777 for stat in everywhere(nodes, os.stat, netrc)] == [0o600, 0o600]
    assert KEY not in str(planned)
    assert [history.scratch for history in nodes.histories()] == [[netrc], [netrc]]


def test_with_a_netrc_of_the_users_own_no_key_is_written(launch, nodes):
    launch(f"{WANDB} +{wandb_login.WORKER_ENV_KEY}.NETRC=/mine", WANDB_API_KEY=KEY)
    assert list(nodes.root.rglob("rlboot-wandb-*")) == []


def test_on_a_borrowed_cluster_the_launcher_removes_the_key_as_it_exits(launch, nodes, monkeypatch):
    at_exit = []
    monkeypatch.setattr(scratch.atexit, "register", lambda *call: at_exit.append(call))
    netrc = value_of(launch(WANDB, WANDB_API_KEY=KEY, RLBOOT_PLATFORM="ray"), "NETRC")
    assert everywhere(nodes, Path.exists, netrc) == [True, True]
    monkeypatch.setattr(subprocess, "run", lambda command, **_options: scratch.main(Path(command[-1])))
    for function, *arguments in at_exit:
        function(*arguments)
    assert everywhere(nodes, Path.exists, netrc) == [False, False]


def test_a_rehearsals_tiny_model_is_copied_and_left_for_each_nodes_rlboot_to_remove(launch, nodes, tiny, monkeypatch):
    def make_the_model(command, **_options):
        Path(command[-2], "config.json").write_text("{}")
        return subprocess.CompletedProcess(command, 0)

    (weightless := nodes.root / "weightless").mkdir()
    (weightless / "config.json").symlink_to(tiny / "model/config.json")
    monkeypatch.setattr(tempfile, "tempdir", str(nodes.disk))
    monkeypatch.setattr(subprocess, "run", make_the_model)
    planned = launch(f"model.path={weightless}", RLBOOT_REHEARSE="1")
    model = value_of(planned, "actor_rollout_ref.model.path")
    assert everywhere(nodes, Path.exists, model / "config.json") == [True, True]
    assert [history.scratch for history in nodes.histories()] == [[model], [model]]
