"""engine_names.py ENGINE: prove that the engine has every name that verl's rollout imports from it.

It only reads their source, since a ROCm engine cannot be imported without a GPU.
"""

import ast
import importlib.util
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path


def folder_of(package: str) -> Path:
    spec = importlib.util.find_spec(package)
    return Path(next(iter(spec.submodule_search_locations or ()))) if spec else sys.exit(f"There is no {package}.")


@cache
def defined_in(module: str) -> frozenset[str]:
    """Generously: its files, and every name that it binds anywhere."""
    package, *parts = module.split(".")
    path = folder_of(package).joinpath(*parts)
    names = {child.name.partition(".")[0] for child in path.glob("*")}
    names |= {"*" for _compiled in path.parent.glob(f"{path.name}.*so")}
    for file in filter(Path.is_file, (path / "__init__.py", path.with_suffix(".py"))):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                names.add(node.name)
            elif isinstance(node, ast.alias):
                names.add((node.asname or node.name).partition(".")[0])
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                names.add(node.id)
    return frozenset(names)


def required(node: ast.AST, engine: str, *, in_functions: bool) -> Iterator[tuple[str, str]]:
    """Each module and name. verl puts an import that only some versions have under `try` or `if`."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.ImportFrom) and not child.level and str(child.module).partition(".")[0] == engine:
            yield from ((str(child.module), alias.name) for alias in child.names)
        is_a_function = isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef)
        if not isinstance(child, ast.Try | ast.If) and (in_functions or not is_a_function):
            yield from required(child, engine, in_functions=in_functions)


def main(engine: str) -> None:
    # The helpers' functions are for options, such as quantization, that most jobs do not use.
    folders = {f"workers/rollout/{engine}_rollout": True, f"utils/{engine}": False}
    wanted = {
        each
        for folder, in_functions in folders.items()
        for file in (folder_of("verl") / folder).rglob("*.py")
        for each in required(ast.parse(file.read_bytes()), engine, in_functions=in_functions)
    }
    if not wanted:
        sys.exit(f"This verl has no rollout for {engine}.")
    if missing := sorted(
        f"{module}.{name}" for module, name in wanted if not defined_in(module) & {name, "*", "__getattr__"}
    ):
        sys.exit(
            f"This base's {engine} lacks what verl imports: {', '.join(missing)}. Use a base with another version."
        )
    print(f"{engine} has all {len(wanted)} names that verl's rollout needs")


if __name__ == "__main__":
    main(sys.argv[1])
