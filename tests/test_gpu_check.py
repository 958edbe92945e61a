import sys

from support.programs import ROOT, run


def test_with_no_torch_it_names_what_each_check_lacks_and_fails():
    done = run("make", "-C", ROOT, "gpu-check", f"PYTHON={sys.executable}")
    assert done.returncode != 0
    assert "not run  flash-attn     it lacks torch, flash_attn, a GPU" in done.stdout
    assert "0 passed, 0 failed, 7 not run." in done.stdout
