"""python -m rltrain.script ray|pip ARGUMENT...: what the hook runs in place of a script's `ray` or `pip`."""

import sys

if __name__ == "__main__":
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]  # as with the real commands, no file in the working folder can stand in for a module
    from rltrain.script import pip_install, ray_commands

    sys.exit({"ray": ray_commands.main, "pip": pip_install.main}[sys.argv[1]](sys.argv[2:]))
