"""Make a project's lock."""

import re
from urllib.parse import unquote

from rlbake.console import say
from rlbake.errors import BadInputError
from rlbake.image import conda, locks, targets
from rlbake.image.stack import flash_attn, solve
from rlbake.image.stack.knowledge import Cuda, known
from rlbake.image.stack.lock import Lock
from rlbake.image.stack.project import Project, applies, name_of
from rlbake.image.stack.solve import Solution
from rlbake.image.wheels import Package
from rlboot.util.wording import listing


def make(project: Project, before: Lock | None) -> Lock:
    solution = solve.solve(project, before)
    python, (cuda, support) = solution.python, _cuda_of(project, solution)
    if solution.unmet:
        say(f"warning: this stack is known to need {listing(solution.unmet)}, which the file rules out.", "yellow")
    if not solution.as_of:
        reason = "the index gives no dates, or the file needs releases much newer than its pins"
        say(f"warning: what the file leaves open is at its newest, since {reason}.", "yellow")
    wheel, extensions = None, list[str]()
    if named := [r for r in project.requirements if name_of(r) == solve.FLASH_ATTN and applies(r, python)]:
        wanted = max(named, key=lambda each: (bool(each.url), len(each.specifier)))
        wheel, extensions = flash_attn.choose(wanted, python, solution.versions["torch"], cuda)
    from_indexes = [package for package in solution.packages if not (package.url or package.is_folder)]
    if sources := [package.name for package in from_indexes if not package.has_wheel]:
        say(f"These have no wheel, and will be built from their source: {listing(sources)}.")
    ours = targets.find(targets.DEFAULT)
    # The files of our own target come first, so that the two images share Python's layer.
    kept = [*(pin.line for pin in locks.read(ours, locks.CONDA)), *(before.conda if before else [])]
    interpreter = conda.solve_for_image([f"python {python}.*", *ours.python.conda], [*map(_file_name, kept)])
    toolkit = conda.solve_for_image([f"cuda-version {cuda}.*", *support.toolkit]) if support.toolkit else []
    return Lock(
        asked=project.digest(),
        as_of=solution.as_of,
        python=python,
        cuda=cuda,
        flash_attn_wheel=wheel,
        conda=[pin.line for pin in sorted(map(conda.pin, interpreter), key=lambda pin: pin.name)],
        conda_extensions=extensions,
        cuda_compat=[conda.pin(conda.newest(support.compat, "linux-64")).line] if support.compat else [],
        cuda_toolkit=sorted(pin.line for pin in map(conda.pin, toolkit) if pin.name.startswith("cuda-")),
        direct=[_direct(package, project) for package in solution.packages if package.url],
        packages=[package.pin.line for package in from_indexes],
    )


def _cuda_of(project: Project, solution: Solution) -> tuple[str, Cuda]:
    file, torch, cuda = project.file.path.name, solution.versions.get("torch"), solution.cuda
    if not torch:
        fix = "Add the trainer and the engine, as in verl==0.6.1 and vllm==0.11.0. For a few more packages, use --pip."
        if project.unused_extras:
            fix = f"Choose from its extras, {listing(project.unused_extras)}, as in --stack '{file}[EXTRA]'."
        raise BadInputError(f"Nothing in {file} needs torch.", fix)
    if not (cuda and (support := known().of_cuda(cuda))):
        raise BadInputError(
            f"{file} gives torch {torch}, which is not built for CUDA 12 or later.",
            "Pin one that is. For AMD, build `rocm`, or add rlboot to an image of yours with `rlbake adopt`.",
        )
    for requirement in (each for each in project.requirements if name_of(each) == "torch"):
        if (build := re.search(r"\+(cu\d+)", str(requirement.specifier))) and build[1] != f"cu{cuda.replace('.', '')}":
            raise BadInputError(
                f"{file} asks for {requirement}, and the index has that torch only for CUDA {cuda}.",
                f"Add an --extra-index-url line with PyTorch's index for {build[1]}, or remove +{build[1]}.",
            )
    return cuda, support


def _direct(package: Package, project: Project) -> str:
    places = [re.sub(r"^git\+|(?<=[^/])@[^@]*$", "", unquote(url).partition("#")[0]) for url in project.all_urls]
    wanted = unquote(package.url or "").partition("#")[0]
    matches = [
        number
        for number, (place, url) in enumerate(zip(places, project.all_urls, strict=True))
        if wanted in (place, url.removeprefix("git+")) and package.subdirectory == _subdirectory(url)
    ]
    if not matches:
        cause = f"A dependency takes {package.name} from a URL, which a lock does not hold."
        raise BadInputError(cause, f"Add `{package.name} @ URL` to {project.file.path.name}.")
    fixed = f"--commit={package.commit}" if package.commit else f"--sha256={package.hashes[0]}"
    return f"{package.name}=={package.version or 0} --url={matches[0]} {fixed}"


def _subdirectory(url: str) -> str | None:
    return found[1] if (found := re.search(r"[#&]subdirectory=([^&]+)", url)) else None


def _file_name(line: str) -> str:
    return line.split()[0].partition("/")[2]
