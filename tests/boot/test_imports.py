import ast
import json
import shutil
import sys
from graphlib import TopologicalSorter

from support.programs import ROOT, rlboot, run


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 10))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module.split(".")[0]


def test_rlboot_needs_only_the_standard_library_of_python_3_10():
    modules = [path for path in (ROOT / "entrypoint/rlboot").rglob("*.py") if path.parent.name != "probes"]
    imported = {name for path in modules for name in imported_by(path)}
    assert "asyncio" in imported
    assert imported - (sys.stdlib_module_names - {"tomllib"}) == {"rlboot"}


def test_imports_run_one_way():
    """Between modules, and between the packages that hold them."""
    paths = {}
    for root in (ROOT / "src", ROOT / "entrypoint"):
        for path in root.rglob("*.py"):
            paths[".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")] = path
    modules, packages = TopologicalSorter(), TopologicalSorter()
    for name, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text())):
            for alias in node.names if isinstance(node, ast.ImportFrom) else []:
                used = next((each for each in (f"{node.module}.{alias.name}", node.module) if each in paths), None)
                if used:
                    modules.add(name, used)
                    packages.add(name.split(".")[0], *{used.split(".")[0]} - {name.split(".")[0]})
    modules.prepare()
    order = list(packages.static_order())
    assert order.index("rlboot") < order.index("rlbake")


def test_a_new_platform_and_a_new_trainer_are_one_file_each(tmp_path):
    shutil.copytree(ROOT / "entrypoint/rlboot", tmp_path / "rlboot")
    (tmp_path / "rlboot/platforms/mine.py").write_text(
        "from rlboot.platforms.base import Platform\n"
        "PLATFORM = Platform('mine', ('MY_RANK',), lambda around: around.numbered('MY_SIZE', 'MY_RANK', 'MY_HEAD'), '')"
    )
    (tmp_path / "rlboot/trainers/mine.py").write_text("from rlboot.trainers.base import Trainer as TRAINER")
    env = {"PYTHONPATH": str(tmp_path), "MY_SIZE": "3", "MY_RANK": "2", "MY_HEAD": "first", "RANK": "0"}
    found = json.loads(rlboot("discover", "--json", env=env).stdout)
    assert found == {"platform": "mine", "nodes": 3, "rank": 2, "head": "first"}
    assert "mine" in run(sys.executable, "-c", "from rlboot.trainers import KINDS; print(*KINDS)", env=env).stdout
