"""The ROCm builds' proof that verl finds its names in the base's engine, on verl's real source."""

import runpy
import sys

import pytest

from support.programs import ROOT, run

SCRIPT = ROOT / "templates/build/engine_names.py"


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_an_engine_must_have_each_name_that_verl_always_imports(tmp_path, engine):
    def prove():
        return run(sys.executable, SCRIPT, engine, env={"PYTHONPATH": str(tmp_path)})

    (tmp_path / engine).mkdir()
    empty = prove()
    assert empty.returncode == 1
    *names, last = empty.stderr.partition("imports: ")[2].partition(". Use")[0].split(", ")
    assert len(names) > 10
    for name in (*names, last):
        if name == last:
            assert f"imports: {last}. " in prove().stderr
        *package, defined = name.split(".")
        (folder := tmp_path.joinpath(*package)).mkdir(parents=True, exist_ok=True)
        with (folder / "__init__.py").open("a") as module:
            module.write(f"{defined} = 1\n")
    assert prove().returncode == 0


def test_an_import_that_verl_guards_is_not_required():
    script = runpy.run_path(str(SCRIPT))
    source = "from e import a\ntry:\n from e import b\nexcept ImportError:\n pass\ndef f():\n from e.m import c"
    assert list(script["required"](script["ast"].parse(source), "e", in_functions=True)) == [("e", "a"), ("e.m", "c")]
