import errno
import os

import pytest

from rlboot.specs.gpus import Gpus
from rlboot.system.gpus import amd
from support.hardware import amd_host


def refuse_to_open(monkeypatch, device, number):
    real = os.open

    def fake(path, flags):
        if path == device:
            raise OSError(number, os.strerror(number), str(path))
        return real(path, flags)

    monkeypatch.setattr(os, "open", fake)


@pytest.mark.parametrize(("version", "name"), [(90402, "gfx942"), (90010, "gfx90a"), (110001, "gfx1101")])
def test_gpus_are_counted_from_the_topology_and_not_from_render_nodes(tmp_path, version, name):
    assert amd.find(amd_host(tmp_path, version=version), {}) == Gpus(8, (f"AMD {name}",), (name,), vendor="amd")


def test_nodes_are_in_the_order_of_their_numbers(tmp_path):
    minors = [int(card.render_node.name[7:]) for card in amd.cards(amd_host(tmp_path, gpus=12))]
    assert minors == list(range(128, 224, 8))


def test_only_what_the_container_was_given_counts(tmp_path, monkeypatch):
    root = amd_host(tmp_path, passed_in={4, 5, 6, 7})
    (root / "sys/class/kfd/kfd/topology/nodes/9/properties").unlink()
    refuse_to_open(monkeypatch, root / "dev/dri/renderD176", errno.EPERM)
    found = amd.find(root, {"HIP_VISIBLE_DEVICES": "0,1,2"})
    assert found.count == 2
    assert found.subset is None
    (root / "dev/kfd").unlink()
    assert amd.find(root, {}) == Gpus()


@pytest.mark.parametrize("device", ["dev/kfd", "dev/dri/renderD136"])
def test_a_missing_group_is_named_by_its_number(tmp_path, monkeypatch, device):
    refuse_to_open(monkeypatch, amd_host(tmp_path) / device, errno.EACCES)
    assert amd.find(tmp_path, {}) == Gpus(vendor="amd", missing_group=(tmp_path / device).stat().st_gid)


@pytest.mark.parametrize(
    ("lists", "count", "subset"),
    [
        ({"ROCR": "0,1,2,3,4,5,6,7"}, 8, None),
        ({"HIP": "1, 0", "CUDA": "5"}, 2, None),
        ({"CUDA": "0,1,9,2"}, 2, None),
        ({"CUDA": "4,5"}, 2, (4, 5)),
        ({"ROCR": "4,5,6", "HIP": "1,2,3"}, 2, (5, 6)),
        ({"ROCR": "3,0", "HIP": "1"}, 1, None),
        ({"ROCR": "GPU-ABC0000000000007"}, 1, (7,)),
        ({"ROCR": ""}, 0, ()),
        ({"HIP": "-1"}, 0, ()),
    ],
)
def test_the_lists_of_visible_devices_apply_in_the_runtimes_order(tmp_path, lists, count, subset):
    found = amd.find(amd_host(tmp_path), {f"{name}_VISIBLE_DEVICES": value for name, value in lists.items()})
    assert found.count == count
    assert found.subset == subset
