"""Names from earlier releases, which users can have copied into their settings. test_trl.py runs TRL's."""

from importlib import import_module, metadata

import pytest

from support.programs import rlbake, rlboot


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ("verl_data", "rltrain.data", "DataError"),
        ("verl_data.files", "rltrain.data.files", "Record"),
        ("verl_data.tasks", "rltrain.data.tasks", "GSM8K"),
        ("verl_rehearsal.reward", "rltrain.tiny.reward", "compute_score"),
        ("verl_launch.checkpoints.keeper", "rltrain.verl.checkpoints.keeper", "Keeper"),
    ],
)
def test_an_old_name_is_the_same_object(old, new, name):
    assert getattr(import_module(old), name) is getattr(import_module(new), name)


@pytest.mark.parametrize("command", [rlbake, rlboot])
def test_both_commands_give_the_packages_version(command):
    assert command("--version").stdout.split()[-1] == metadata.version("rlbake")
