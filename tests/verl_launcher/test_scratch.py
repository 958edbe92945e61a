"""What the launcher puts on every node: a rehearsal's tiny model."""

import subprocess
import tempfile
from pathlib import Path

from containers.inside.launcher.common import everywhere
from rltrain.verl import scratch


def value_of(planned, key):
    return Path([word for word in planned.arguments if f"{key}=" in word][-1].partition("=")[2].strip("'"))


def test_on_a_borrowed_cluster_the_launcher_removes_a_folder_as_it_exits(launch, nodes, monkeypatch):
    at_exit, folder = [], nodes.disk / "model"
    monkeypatch.setattr(scratch.atexit, "register", lambda *call: at_exit.append(call))
    nodes.each(Path.mkdir, folder)
    scratch.remove_later(nodes, folder, is_borrowed=True)
    assert everywhere(nodes, Path.exists, folder) == [True, True]
    monkeypatch.setattr(subprocess, "run", lambda command, **_options: scratch.main(Path(command[-1])))
    for function, *arguments in at_exit:
        function(*arguments)
    assert everywhere(nodes, Path.exists, folder) == [False, False]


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
