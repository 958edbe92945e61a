import re

import pytest

from rlbake import check, daemon
from rlbake.cli import cli, config
from rlbake.image import build
from rlboot.specs.events import Checked
from support.programs import rlbake


def dry_run(folder, *flags):
    return rlbake("build", "--dry-run", *flags, cwd=folder)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_the_file_gives_the_flags_defaults_however_it_was_saved(tmp_path, encoding):
    text = '# coûte\nTarget = " MI300 "\nsrc = "."\npip = "six"\nno-cache = true\n[run]\nnodes = 2\n'
    (tmp_path / "rlbake.toml").write_text(text, encoding, newline="\r\n")
    (tmp_path / "elsewhere").mkdir()
    same_flags = dry_run(tmp_path / "elsewhere", "rocm", "--src", tmp_path, "--pip", "six")
    assert dry_run(tmp_path).stdout == same_flags.stdout
    assert same_flags.returncode == 0


def test_flags_win(tmp_path):
    (tmp_path / "rlbake.toml").write_text('target = "cuda"\npip = ["six", "attrs"]\nefa = true')
    dockerfile = dry_run(tmp_path, "slim", "--pip", "tomli", "--no-efa").stdout
    assert "images/slim/" in dockerfile
    assert re.findall(r" -- (.*)", dockerfile) == ["tomli"]


@pytest.mark.parametrize("order", [("-c", "project/my.toml", "build"), ("build", "-c", "project/my.toml")])
def test_paths_are_relative_to_the_file(tmp_path, order):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/my.toml").write_text('datasets = ["mine.csv"]')
    (tmp_path / "project/mine.csv").write_text("question,answer\nA,1\nB,2")
    assert 'RLBAKE_DATASETS="/data/mine"' in rlbake(*order, "--dry-run", cwd=tmp_path).stdout


def test_every_mistake_is_reported_at_once_with_its_key(tmp_path):
    mistakes = {
        'target = "rcom"': "target: There is no target called 'rcom'. Did you mean rocm?",
        'modles = ["a/b"]': "modles: There is no such setting. Did you mean models?",
        'efa = "yes"': "efa: The value has the wrong type. Give true or false.",
        'pip = ["six", "a b"]': "pip: --pip 'a b' is not a requirement",
        'src = "nowhere"': "src: --src nowhere is not a folder",
        'tag = "a"\ntags = ["b"]': "tags: It is set twice",
        "smoke = 1": "smoke: This is the name of a table",
        "[run]\nnode = 2": "run.node: There is no such setting. Did you mean nodes?",
        'platform = "slrm"': "run.platform: 'slrm' is not one of",
        "nodes = true": "run.nodes: The value has the wrong type. Give an integer.",
        'datasets = ["gsm8k"]': "run.datasets: This key is in the wrong table. The settings of `build` go above",
    }
    (tmp_path / "rlbake.toml").write_text("\n".join(mistakes))
    done = dry_run(tmp_path)
    assert done.returncode == 64
    assert done.stdout == ""
    assert [words for words in (*mistakes.values(), "has 11 mistakes") if words not in done.stderr] == []
    assert rlbake("build", "--help", cwd=tmp_path).returncode == 0


@pytest.mark.parametrize(
    ("content", "words"),
    [(None, "Cannot read"), (b"target = cuda", "line 1"), (b"#" * 2**21, "over 1 MiB"), (b"a=" + b"[" * 9999, "TOML")],
    ids=range(4),
)
def test_a_file_that_cannot_be_read_is_bad_input(tmp_path, content, words):
    if content:
        (tmp_path / "my.toml").write_bytes(content)
    done = dry_run(tmp_path, "-c", "my.toml")
    assert done.returncode == 64
    assert words in done.stderr


def test_init_writes_a_file_whose_every_example_is_a_setting_and_never_overwrites(tmp_path):
    assert rlbake("init", "H100", cwd=tmp_path).returncode == 0
    assert "images/cuda/" in dry_run(tmp_path).stdout
    path = tmp_path / "rlbake.toml"
    path.write_text(filled_in := re.sub(r"(?m)^# (?=\w+ = |\[)", "", path.read_text()))
    assert "its daemon does not answer" in rlbake("smoke", cwd=tmp_path).stderr  # so the file was accepted
    assert rlbake("init", cwd=tmp_path).returncode == 64
    assert path.read_text() == filled_in


@pytest.mark.parametrize(("typed", "tags"), [([], ("mine:v1",)), (["slim"], ()), (["slim", "-t", "a:b"], ("a:b",))])
def test_the_files_tag_goes_only_on_the_files_own_target(tmp_path, monkeypatch, typed, tags):
    (tmp_path / "rlbake.toml").write_text('target = "h100"\ntag = "mine:v1"')
    monkeypatch.chdir(tmp_path)
    given = []
    monkeypatch.setattr(build, "build", lambda _target, _extras, options: given.append(options) or build.Built([""], 0))
    cli.main(["build", *typed], standalone_mode=False)
    assert given[0].tags == tags


@pytest.mark.parametrize(
    ("setting", "flags"),
    [
        ('src = "gone"', ["--src", "."]),
        ('datasets = ["gone.csv"]', ["--dataset", "mine.csv"]),
        ('models = ["./gone"]', ["--model", "model"]),
        ('flash_attn = "gone/flash_attn-2-py3-none-any.whl"', ["--flash-attn", "flash_attn-2-py3-none-any.whl"]),
        ('target = "rcom"', ["slim"]),
        ('pip = ["a b"]', ["--pip", "six"]),
    ],
)
def test_a_value_that_a_flag_overrides_is_not_looked_at(tmp_path, setting, flags):
    (tmp_path / "rlbake.toml").write_text(setting)
    (tmp_path / "mine.csv").write_text("question,answer\nA,1\nB,2")
    (tmp_path / "model").mkdir()
    for name in ("model/config.json", "model/model.safetensors", "flash_attn-2-py3-none-any.whl"):
        (tmp_path / name).touch()
    assert dry_run(tmp_path).returncode == 64
    done = dry_run(tmp_path, *flags)
    assert done.returncode == 0, done.stderr


@pytest.fixture
def checked(tmp_path, monkeypatch):
    """Runs `rlbake check` with this rlbake.toml, and returns its request."""

    def run(toml, *arguments):
        (tmp_path / "rlbake.toml").write_text(toml)
        requests = []
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(daemon, "connect", lambda: None)
        monkeypatch.setattr(config, "runnable", lambda _client, image: image)
        monkeypatch.setattr(check, "run", lambda _client, request: requests.append(request) or Checked(()))
        cli.main(["check", *arguments], standalone_mode=False)
        return requests[0]

    return run


@pytest.mark.parametrize(
    ("setting", "flag", "gpus"),
    [('instance = "p5.48xlarge"', "--gpus=2", 2), ("gpus = 2", "--instance=p5.48xlarge", 8)],
)
def test_a_flag_overrides_the_key_that_it_replaces(checked, setting, flag, gpus):
    assert checked(f"[check]\n{setting}", "slim", flag, "--", "x").hardware.gpus == gpus


def test_a_volume_that_a_flag_overrides_need_not_exist(checked, tmp_path):
    request = checked('src = "gone"\n[check]\nvolume = ["gone:/a"]', "slim", "--gpus=1", "-v", ".:/b", "--", "x")
    assert [volume.source for volume in request.volumes] == [tmp_path]


@pytest.mark.parametrize(
    ("toml", "arguments", "image", "command"),
    [
        ('tag = "mine:v1"', ["--", "bash", "job.sh"], "mine:v1", ("bash", "job.sh")),
        ('target = "H100"', ["--", "slim"], "cuda", ("slim",)),
        ('tag = "mine:v1"\n[check]\nimage = "other"', ["--", "bash"], "other", ("bash",)),
        ('tag = "mine:v1"', ["slim", "--", "a", "--", "--gpus=2", "-h"], "slim", ("a", "--", "--gpus=2", "-h")),
        ("", ["slim", "bash", "job.sh"], "slim", ("bash", "job.sh")),
        ("", ["slim", "bash", "--", "-c", "x"], "slim", ("bash", "-c", "x")),
    ],
)
def test_nothing_after_the_double_dash_is_the_image(checked, toml, arguments, image, command):
    request = checked(toml, "--gpus=1", *arguments)
    assert request.image == image
    assert request.command == command


@pytest.mark.parametrize("command", ["run", "check", *(f"submit {name}" for name in cli.commands["submit"].commands)])
@pytest.mark.parametrize(("toml", "words"), [(None, "No image was given"), ('target = "rcom"', "Did you mean rocm?")])
def test_a_job_with_no_image_is_refused_before_docker_is_used(tmp_path, command, toml, words):
    if toml:
        (tmp_path / "rlbake.toml").write_text(toml)
    done = rlbake(*command.split(), "--", "bash", "job.sh", cwd=tmp_path)
    assert done.returncode == 64
    assert words in done.stderr


@pytest.mark.parametrize("path", [r"C:\Users\me", r"D:\code", r"C:\temp"])
def test_a_windows_path_in_double_quotes_is_explained(tmp_path, path):
    (tmp_path / "rlbake.toml").write_text(f'src = "{path}"')
    assert "Use single quotes" in rlbake("build", "--dry-run", cwd=tmp_path).stderr
