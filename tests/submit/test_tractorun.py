import json
import shlex
import sys

from hypothesis import given
from tractorun.cli.tractorun_runner import make_configuration
from tractorun.mesh import Mesh
from tractorun.private.helpers import create_attrs_converter
from tractorun.private.run_internal import CliCommand

from rlbake.schedulers.job import RLBOOT
from rlbake.schedulers.tractorun.plan import Options, TractorunPlan
from rlboot.platforms.tractorun import open_vault
from support.jobs import IMAGE, commands, job, words
from support.programs import rlbake, rlboot, write_program

FLAGS = ["--nodes=3", "--gpus=8", "--pool=mine", "--pool-tree=h100", "--yt-path=//home/me", "--time-limit=1h"]


def parsed(arguments):
    return make_configuration(arguments)[2]


def test_the_line_parses_with_tractoruns_own_parser_and_gives_a_cluster(tmp_path):
    program, *arguments = shlex.split(rlbake("submit", "tractorun", IMAGE, *FLAGS, "--dry-run", "--", "grpo.sh").stdout)
    config = parsed(arguments)
    assert program == "tractorun"
    assert config.no_wait
    assert config.docker_image == IMAGE
    assert config.command == [RLBOOT, "grpo.sh"]
    assert config.mesh == Mesh(3, 1, 8, "mine", ["h100"])
    assert config.yt_operation_spec == {"time_limit": 3_600_000}
    on_a_node = {"mesh": create_attrs_converter().unstructure(config.mesh), "node_index": 1}
    (tmp_path / "config.json").write_text(json.dumps(json.dumps(on_a_node)))
    env = {"TRACTO_CONFIG": str(tmp_path / "config.json"), "MASTER_ADDR": "head"}
    found = json.loads(rlboot("discover", "--json", env=env).stdout)
    assert found == {"platform": "tractorun", "nodes": 3, "rank": 1, "head": "head"}


@given(commands, words)
def test_any_argument_and_variable_reaches_the_operation_unchanged(command, value):
    config = parsed(shlex.split(TractorunPlan(job(command, env={"A": value}), Options()).text({}))[1:])
    in_the_job = shlex.split(CliCommand(command=config.command).make_yt_command().decode())
    assert in_the_job[3:] == [RLBOOT, *command]
    assert config.env[0].value == value


def test_secrets_go_through_the_vault_and_no_command_line(tmp_path):
    client = f"""#!{sys.executable}
import json, sys
from tractorun.cli.tractorun_runner import make_configuration
spec = make_configuration(sys.argv[1:])[2].yt_operation_spec
json.dump([sys.argv, spec], open("{tmp_path}/seen", "w"))
print(json.dumps({{"operation_spec": spec, "operation_id": "1-2-3-4"}}))
"""
    write_program(tmp_path / "tractorun", client)
    env = {"PATH": str(tmp_path), "MINE": "hunter2 🙂"}
    done = rlbake("submit", "tractorun", IMAGE, *FLAGS, "-e", "MINE", "--no-wait", "--", "grpo.sh", env=env)
    arguments, operation = json.loads((tmp_path / "seen").read_text())
    assert done.stdout == "1-2-3-4\n"
    assert "hunter2" not in " ".join(arguments) + done.stderr
    assert operation["time_limit"] == 3_600_000
    on_a_node = {f"YT_SECURE_VAULT_{name}": value for name, value in operation["secure_vault"].items()}
    open_vault(on_a_node)
    assert on_a_node["MINE"] == "hunter2 🙂"
    assert len(on_a_node["RLBOOT_TOKEN"]) == 64
