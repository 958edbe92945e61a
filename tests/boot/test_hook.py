"""What the hook makes of the variables that a script has set, as each of its Python processes starts."""

import os
import sys
from unittest import mock

import pytest

from rltrain import hook

OURS = {"RLBOOT_SCRIPT_START": "start", "RLBOOT_RAY_ADDRESS": "10.0.0.1:6379", "RLBOOT_HEAD": "algo-1"}


def started(*words, **env):
    """The process's variables, and the words that it is replaced by, if any."""
    with (
        mock.patch.dict(os.environ, env, clear=True),
        mock.patch.multiple(sys, orig_argv=["python", *words], argv=list(words[words[:1] == ("-m",) :]) or [""]),
        mock.patch.object(os, "execv") as execv,
    ):
        hook.intercept()
        return dict(os.environ), execv.call_args and execv.call_args.args[1][3:]


@pytest.mark.parametrize("address", ["http://127.0.0.1:8265", "http://algo-1:8265/", "127.0.0.1:7000", "http://:8265"])
def test_an_address_of_the_head_becomes_that_of_its_ray(address):
    assert started(RAY_ADDRESS=address, **OURS)[0]["RAY_ADDRESS"] == "10.0.0.1:6379"


def test_another_clusters_address_is_kept_and_gets_rays_own_command():
    env, replaced = started("/bin/ray", "job", "list", RAY_ADDRESS="http://192.0.2.1:8265", **OURS)
    assert env["RAY_ADDRESS"] == "http://192.0.2.1:8265"
    assert replaced is None


@pytest.mark.parametrize(
    ("words", "env", "replaced"),
    [
        ("/any/ray stop", OURS, ["ray", "stop"]),
        ("-m ray.scripts.scripts stop", OURS, ["ray", "stop"]),
        ("/any/ray stop", {}, None),
        ("/any/ray stop", {"RLBOOT_SCRIPT_START": "start"}, None),
        ("/any/pip3.11 install x", OURS, ["pip", "install", "x"]),
        ("/any/pip list", OURS, None),
        ("/any/pip install x", {"RLBOOT_NODES": "2"}, None),
        ("-m pip install x", {"RLBOOT_CHECK": "1", "RLBOOT_LAUNCHED": "1"}, None),
    ],
)
def test_only_the_scripts_own_commands_are_replaced(words, env, replaced):
    assert started(*words.split(), **env)[1] == replaced


@pytest.mark.parametrize(
    ("name", "exported", "kept"),
    [
        ("WANDB_MODE", "online", "disabled"),
        ("VERL_USE_EXTERNAL_MODULES", "mine", "cpu,mine"),
        ("VERL_USE_EXTERNAL_MODULES", "cpu,mine", "cpu,mine"),
    ],
)
def test_no_export_undoes_a_rehearsal(name, exported, kept):
    env, _ = started(RLBOOT_REHEARSAL_ENV="VERL_USE_EXTERNAL_MODULES=cpu WANDB_MODE=disabled", **{name: exported})
    assert env[name] == kept
