"""images/stacks.toml: what rlbake knows of other people's stacks."""

from collections.abc import Mapping
from functools import cache

from packaging.requirements import Requirement
from packaging.version import Version

from rlbake.image import targets
from rlbake.paths import ROOT


class Cuda(targets.Data):
    since: str
    base: str
    minimum_driver: int
    compat: str | None = None
    oldest_driver: int = 0
    kernels: list[str]
    toolkit: tuple[str, ...] = ()
    wheels: tuple[str, ...] = ()


class Rule(targets.Data):
    when: str
    needs: tuple[str, ...] = ()
    imports: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()


class Knowledge(targets.Data):
    pythons: list[str]
    trainers: list[str]
    engines: list[str]
    headline: list[str]
    only_wheels: list[str]
    flash_attn: list[str]
    cuda: list[Cuda]
    rules: list[Rule]

    def of_cuda(self, version: str) -> Cuda | None:
        return next((cuda for cuda in reversed(self.cuda) if Version(cuda.since) <= Version(version)), None)

    def rules_for(self, versions: Mapping[str, str]) -> list[Rule]:
        def applies(when: Requirement) -> bool:
            return when.name in versions and when.specifier.contains(versions[when.name], prereleases=True)

        return [rule for rule in self.rules if applies(Requirement(rule.when))]


@cache
def known() -> Knowledge:
    return targets.read_data(Knowledge, ROOT / "images/stacks.toml")
