import json
import re
import shlex
import shutil
import sys
from pathlib import Path

import jinja2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement

from rlbake.errors import BadInputError
from rlbake.image import locks, render, resolve, targets
from rlbake.image.extras import Extras
from rlboot.image import Image
from rlboot.records import decode
from support.programs import run

every_target = pytest.mark.parametrize("target", targets.all_targets(), ids=lambda target: target.name)


def instructions(dockerfile):
    return [line for line in dockerfile.replace("\\\n", "").splitlines() if line and not line.startswith("#")]


@every_target
def test_the_committed_dockerfile_is_current(target):
    assert (target.folder / "Dockerfile").read_text() == render.dockerfile(target)


@every_target
def test_dockerfiles_pass_hadolint(target, tmp_path):
    hadolint = shutil.which("hadolint", path=Path(sys.executable).parent)
    done = run(hadolint, "-", input=render.dockerfile(target, Extras(("six",), tmp_path)))
    assert done.returncode == 0, done.stdout


@every_target
def test_every_pin_has_a_hash_and_no_url(target):
    lines = [pin.line for lock in locks.names(target) for pin in locks.read(target, lock)]
    assert len(lines) > 50
    assert [line for line in lines if not re.fullmatch(r"[\w.+!=/-]+( --hash=sha256:[0-9a-f]{64})+", line)] == []


@every_target
def test_the_locks_match_image_toml(target):
    pins = {pin.name: (layer, pin) for layer in target.layers for pin in locks.read(target, layer)}
    assert all(resolve.layer_of(name, target) == layer for name, (layer, _pin) in pins.items())
    for wanted in map(Requirement, target.python.requirements):
        assert pins[wanted.name][1].version in wanted.specifier


@every_target
def test_rlboot_can_read_the_manifest(target):
    step = next(line for line in instructions(render.dockerfile(target)) if "/install-rlboot /rlboot" in line)
    image = decode(Image, json.loads(next(word for word in shlex.split(step) if word.startswith('{"target"'))))
    assert (image.target, image.trainer, list(image.packages)) == (target.name, target.trainer, target.headline)


def test_layers_run_from_least_to_most_often_changed(tmp_path):
    text = render.dockerfile(targets.find("cuda"), Extras(("six",), tmp_path))
    marks = [
        "cuda-libraries.lock",
        "torch.lock",
        "engine.lock",
        "packages.lock",
        "-- six",
        "/install-rlboot",
        "user/code",
    ]
    assert sorted(marks, key=text.index) == marks


def test_an_unknown_name_in_a_template_is_an_error(tmp_path, monkeypatch):
    (tmp_path / "templates").mkdir()
    (tmp_path / "templates/debian.Dockerfile.j2").write_text("FROM {{ target.bsae }}")
    monkeypatch.setattr(render, "ROOT", tmp_path)
    with pytest.raises(jinja2.UndefinedError):
        render.dockerfile(targets.find("slim"))


@given(st.text(st.sampled_from("a '\"`$\\;&#<{}%\n\r\u2028é"), max_size=12))
def test_a_requirement_stays_one_word_of_one_instruction(tail):
    target, requirement = targets.find("slim"), f"git+ssh:{tail}x"
    try:
        text = render.dockerfile(target, Extras.checked([requirement], None))
    except BadInputError:
        assert not tail.isprintable()
        return
    assert len(instructions(text)) == len(instructions(render.dockerfile(target))) + 1
    step = next(line for line in instructions(text) if "--constraint" in line)
    assert shlex.split(step)[-2:] == ["--", requirement]


@pytest.mark.parametrize("spelling", ["cuda", "H100", " l40s "])
def test_targets_answer_to_aliases_in_any_case(spelling):
    assert targets.find(spelling).name == "cuda"


def test_every_mistake_in_image_toml_is_named(tmp_path):
    text = (targets.find("slim").folder / "image.toml").read_text().replace("hardware", "hardwear")
    (tmp_path / "image.toml").write_text("\ufeff" + text.replace('"3.11"', "3.11"), newline="\r\n")
    with pytest.raises(BadInputError) as caught:
        targets.load(tmp_path / "image.toml")
    assert {line.split(":")[0] for line in caught.value.details.splitlines()} == {
        "hardware",
        "hardwear",
        "python.version",
    }
