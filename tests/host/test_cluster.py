import io
import os
import tarfile
from pathlib import Path, PurePosixPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlbake import container_flags
from rlbake.cluster import files, gpus
from rlbake.cluster.plan import PLATFORMS, Request, plan
from rlbake.cluster.summary import curve
from rlboot.platforms import Surroundings, discover
from rlboot.specs.folders import CHECKPOINTS, MODEL
from support.hardware import amd_host


def request(**changes):
    return Request("image", [], Path("out"), **changes)


@pytest.mark.parametrize("platform", PLATFORMS)
def test_rlboot_discovers_the_cluster_that_was_planned(platform, tmp_path):
    nodes = plan(request(nodes=12, platform=platform), [], "token")
    for rank, node in enumerate(nodes):
        for name, text in node.files.items():
            (path := tmp_path / name.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        found = discover(Surroundings(node.env, tmp_path, node.name))
        assert found.platform == platform
        assert found.nodes == 12
        assert found.rank == rank
        assert found.head == nodes[0].name


@pytest.mark.parametrize(
    ("nodes", "rehearse", "shares"),
    [(1, False, ["abcd"]), (2, False, ["ab", "cd"]), (5, False, ["a", "b", "c", "d", ""]), (2, True, ["", ""])],
)
def test_no_gpu_goes_to_two_nodes(nodes, rehearse, shares):
    assert ["".join(node.gpus) for node in plan(request(nodes=nodes, rehearse=rehearse), list("abcd"), "t")] == shares


def test_a_value_keeps_its_equals_signs_and_a_bare_name_takes_the_shells(monkeypatch):
    monkeypatch.setenv("SECRET", "s3")
    assert container_flags.environment(["A=b=c d", "EMPTY=", "SECRET"]) == {"A": "b=c d", "EMPTY": "", "SECRET": "s3"}


def test_a_volume_may_have_a_colon_in_its_source(tmp_path):
    (source := tmp_path / "12:30").mkdir()
    assert container_flags.volume(f"{source}:/data:RO") == container_flags.Volume(
        source, PurePosixPath("/data"), read_only=True
    )


def test_a_folder_that_the_user_mounts_is_left_to_them(tmp_path):
    mounted = request(volumes=[container_flags.volume(f"{tmp_path}:/opt/ml/checkpoints")])
    assert not mounted.is_on_node_disk(CHECKPOINTS)
    assert mounted.is_on_node_disk(MODEL)


def merge(folder, *members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content, mtime in members:
            member = tarfile.TarInfo(f"top/{name}")
            member.mtime = mtime
            if isinstance(content, Path):
                member.type, member.linkname = tarfile.SYMTYPE, str(content)
                archive.addfile(member)
            else:
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    buffer.seek(0)
    with tarfile.open(fileobj=buffer, mode="r|") as archive:
        files.merge(archive, folder)


def test_nodes_files_merge_and_the_newer_of_two_stays(tmp_path):
    merge(tmp_path, ("rank1", b"1", 100), ("tracker", b"8", 200))
    merge(tmp_path, ("rank0", b"0", 100), ("tracker", b"4", 100))
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"rank0": "0", "rank1": "1", "tracker": "8"}


def test_a_node_cannot_write_outside_the_folder(tmp_path):
    (out := tmp_path / "out").mkdir()
    merge(out, ("../escape", b"x", 1), ("link", tmp_path, 1), ("link/escape", b"x", 1), ("fine", b"x", 1))
    assert sorted(os.listdir(tmp_path)) == ["out"]  # noqa: PTH208
    assert (out / "fine").exists()


def test_the_curve_rises_with_the_reward():
    rows = curve([0, 0.5, 1])
    assert rows[0] == "        1.00 │      ███"
    assert rows[3] == "             │   ██████"
    assert rows[-1] == "        0.00 │▁▁▁██████"


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=300))
def test_any_curve_fits_a_terminal(rewards):
    assert all(len(row) <= 80 for row in curve(rewards))


def test_an_amd_node_gets_the_driver_and_its_own_render_nodes_and_no_privileges(tmp_path, monkeypatch):
    monkeypatch.setattr(gpus, "ROOT", amd_host(tmp_path, gpus=4))
    nodes = plan(Request("image", [], tmp_path, nodes=2), gpus.on_host(None, "amd"), "token")
    options = gpus.container_options(nodes[1].gpus)
    assert options == {
        "devices": [f"{tmp_path}/dev/{name}" for name in ("kfd", "dri/renderD144", "dri/renderD152")],
        "group_add": [str(os.getgid())] if os.getgid() else [],
    }
