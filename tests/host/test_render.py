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

from rlbake import paths
from rlbake.errors import BadInputError
from rlbake.image import adopt, locks, render, targets
from rlbake.image.extras import Extras, packages
from rlbake.image.extras.checkout import Checkout
from rlbake.image.extras.datasets import Dataset
from rlbake.image.extras.models import Model
from rlboot.specs.image import Image
from rlboot.util.records import decode
from support.programs import run

every_target = pytest.mark.parametrize("target", targets.all_targets(), ids=lambda target: target.name)


def everything(folder):
    return Extras(
        pip=("six",),
        src=folder,
        base="my/base:1",
        efa=True,
        flash_attn=packages.Wheel(folder / "flash_attn-3-py3-none-any.whl", None),
        verl=Checkout(folder, "c0ffee-dirty"),
        models=(Model("org/big", (("a",), ("b c",)), commit="abc123"), Model("mine", (("a",),), folder=folder)),
        datasets=(Dataset("gsm8k", folder, "def456"),),
    )


def labels(dockerfile):
    return dict(word.split("=", 1) for word in shlex.split(instructions(dockerfile)[-3])[1:])


def lint(dockerfile, *ignored):
    hadolint = shutil.which("hadolint", path=Path(sys.executable).parent)
    done = run(hadolint, *(f"--ignore={rule}" for rule in ignored), "-", input=dockerfile)
    assert done.returncode == 0, done.stdout


def instructions(dockerfile):
    return [line for line in dockerfile.replace("\\\n", "").splitlines() if line and not line.startswith("#")]


@every_target
def test_the_committed_dockerfile_is_current(target):
    assert (target.folder / "Dockerfile").read_text() == render.dockerfile(target)


@every_target
def test_dockerfiles_pass_hadolint(target, tmp_path):
    lint(render.dockerfile(target))
    lint(render.dockerfile(target, everything(tmp_path)), "DL3048")  # a label's key holds a model's id as it is


def test_the_dockerfile_of_an_adopted_image_passes_hadolint():
    lint(adopt.dockerfile("my/base:1", adopt.Survey("/usr/bin/python3", (3, 10), ("ray", "verl"))))


@every_target
def test_every_pin_has_a_hash_and_no_url(target):
    own = [*locks.names(target), *([locks.BASE] if target.python.base else [])]
    lines = [pin.line for lock in own for pin in locks.read(target, lock)]
    lines += [pin.line for lock in targets.tools().locks for pin in locks.read(targets.tools(), lock)]
    assert len(lines) > 50
    assert [line for line in lines if not re.fullmatch(r"[\w.+!=/-]+( --hash=sha256:[0-9a-f]{64})+", line)] == []


@every_target
def test_the_locks_match_image_toml(target):
    pins = {pin.name: (layer, pin) for layer in target.layers for pin in locks.read(target, layer)}
    assert all(target.layer_of(name) == layer for name, (layer, _pin) in pins.items())
    for wanted in map(Requirement, target.python.requirements):
        assert pins[wanted.name][1].version in wanted.specifier


@every_target
def test_rlboot_can_read_the_manifest(target):
    step = next(line for line in instructions(render.dockerfile(target)) if "/install-rlboot python3" in line)
    image = decode(Image, json.loads(next(word for word in shlex.split(step) if word.startswith('{"target"'))))
    assert image.target == target.name
    assert image.trainer == target.trainer
    assert list(image.packages) == target.headline


def test_layers_run_from_least_to_most_often_changed(tmp_path):
    text = render.dockerfile(targets.find("cuda"), everything(tmp_path))
    marks = [
        "cuda-libraries.lock",
        "torch.lock",
        "engine.lock",
        "packages.lock",
        "/wheels",
        "install_efa.py",
        "-- six",
        "COPY --from=model-1-2",
        "user/data",
        "user/verl",
        "/install-rlboot",
        "user/code",
    ]
    assert sorted(marks, key=text.index) == marks


def test_an_unknown_name_in_a_template_is_an_error(tmp_path, monkeypatch):
    (tmp_path / "templates").mkdir()
    (tmp_path / "templates/debian.Dockerfile.j2").write_text("FROM {{ target.bsae }}")
    monkeypatch.setattr(paths, "ROOT", tmp_path)
    with pytest.raises(jinja2.UndefinedError):
        render.dockerfile(targets.find("slim"))


@given(st.text(st.sampled_from("a '\"`$\\;&#<{}%\n\r\u2028é"), max_size=12))
def test_a_requirement_stays_one_word_of_one_instruction(tail):
    target, requirement = targets.find("slim"), f"git+ssh:{tail}x"
    try:
        text = render.dockerfile(target, Extras((packages.requirement(requirement),)))
    except BadInputError:
        assert not tail.isprintable()
        return
    assert len(instructions(text)) == len(instructions(render.dockerfile(target))) + 1
    step = next(line for line in instructions(text) if "/guard.py" in line)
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


@pytest.mark.parametrize("name", ["rocm", "rocm-sglang"])
def test_a_rocm_lock_holds_no_cuda_package_and_none_of_the_bases_hip_builds(name):
    target = targets.find(name)
    locked = {pin.name for pin in locks.read(target, "packages")}
    assert {"verl", "transferqueue"} <= locked
    assert [name for name in locked if name in target.python.base.hip_builds or re.search("nvidia|cuda", name)] == []
    final_stage = instructions(render.dockerfile(target).rpartition(" AS stack")[2])
    assert "/require-hip" in next(step for step in final_stage if step.startswith("RUN"))


def test_the_cuda_targets_share_their_biggest_layers():
    cuda, sglang = targets.find("cuda"), targets.find("cuda-sglang")
    for lock in ("conda", "cuda-libraries", "cudnn-nccl", "torch", "conda-extensions"):
        assert locks.read(cuda, lock) == locks.read(sglang, lock)
    assert cuda.apt == sglang.apt
    assert sglang.aliases == []


def test_only_a_headline_package_that_is_asked_for_may_move():
    cuda = targets.find("cuda")
    assert {"torch", "vllm", "flash-attn", "nvidia-*", "ray", "verl"} <= set(render.held(cuda, Extras()))
    held = render.held(cuda, Extras(("Transformers==5.10.0", "torch==2.12.0")))
    assert "transformers" not in held
    assert "torch" in held


def test_labels_give_only_the_versions_that_are_sure_and_what_was_baked(tmp_path):
    cuda = targets.find("cuda")
    assert labels(render.dockerfile(cuda))["rlbake.version.verl"] == locks.headline_versions(cuda)["verl"]
    found = labels(render.dockerfile(cuda, everything(tmp_path)))
    assert not {"rlbake.version.verl", "rlbake.version.flash-attn"} & found.keys()
    baked = {"verl.commit": "c0ffee-dirty", "model.org/big": "abc123", "model.mine": "local", "dataset.gsm8k": "def456"}
    assert {key: found[f"rlbake.{key}"] for key in baked} == baked
    assert "rlbake.version.torch" not in labels(render.dockerfile(targets.find("rocm")))


def test_a_new_target_is_one_file_that_may_extend_any_other(tmp_path):
    shutil.copytree(paths.ROOT / "images", tmp_path, dirs_exist_ok=True)
    (mine := tmp_path / "mine/image.toml").parent.mkdir()
    mine.write_text('extends = "cuda-sglang"\nverified = "rendered"')
    assert targets.load(mine).engine == "sglang"
    assert targets.load(mine).apt == targets.find("cuda").apt


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('extends = "mine"', "cannot extend 'mine'"),
        ('extends = "cdua"', "Choose from: cuda,"),
        ('extends = "cuda"\ntemplate = "rocm"', "used together"),
        ('extends = "cuda"\ntemplate = "arch"', "there is no templates/arch"),
        ('extends = "cuda"\ntrainer = "other"', "one of: trl, verl"),
    ],
)
def test_a_target_that_cannot_be_rendered_is_refused_as_it_is_read(tmp_path, text, words):
    shutil.copytree(paths.ROOT / "images", tmp_path, dirs_exist_ok=True)
    (mine := tmp_path / "mine/image.toml").parent.mkdir()
    mine.write_text(f'{text}\nverified = "rendered"')
    with pytest.raises(BadInputError) as caught:
        targets.load(mine)
    assert words in f"{caught.value} {caught.value.details}"
