"""`--model`: which files of a model to bake, and in which layers."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from rich.filesize import decimal

from rlbake.console import say
from rlbake.errors import BadInputError, RlbakeError
from rlbake.image.extras.private import is_private
from rlbake.paths import plain_name, user_path
from rlboot.util.wording import count

_ID = re.compile(r"((?:\w[\w.-]{0,95}/)?\w[\w.-]{0,95})(?:@(\S+))?", re.ASCII)
# The weights and their index, in transformers' order of preference. A repository often has several formats.
_LOADABLE = (
    (re.compile(r"model\.safetensors"), ""),
    (
        re.compile(r"(?!consolidated|optimizer|.*\.(fp16|bf16|fp32)[.-])[^/]*\.safetensors"),
        "model.safetensors.index.json",
    ),
    (re.compile(r"pytorch_model\.bin"), ""),
    (re.compile(r"pytorch_model-\d+-of-\d+\.bin"), "pytorch_model.bin.index.json"),
)
_LFS_POINTER = b"version https://git-lfs"
_ANY_WEIGHTS = re.compile(
    r".*\.(safetensors|bin|pt|pth|ckpt|h5|msgpack|ot|gguf|onnx|onnx_data|tflite|mlmodel|nemo)(\.index.*\.json)?"
)
_CHAT_TEMPLATES = "additional_chat_templates/"  # the one folder that transformers reads, besides code
LAYER_BYTES = 2_500_000_000  # nodes pull layers in parallel, and retry them one by one
_MAX_LAYERS = 24  # Docker allows an image about 125
_LARGEST_LAYER = 10_000_000_000  # that GitHub's registry takes
_MAX_LAYERS_TO_FIT = 40


@dataclass(frozen=True)
class Model:
    name: str
    layers: tuple[tuple[str, ...], ...]
    commit: str | None = None  # of a model from the Hub
    folder: Path | None = None  # of a local one

    @property
    def path(self) -> str:
        return f"/models/{self.name}"

    def look_up(self) -> "Model":
        return self


@dataclass(frozen=True)
class HubModel:
    name: str
    revision: str | None

    def look_up(self) -> Model:
        import huggingface_hub as hub  # slow to import
        from huggingface_hub import errors

        wanted = f"{self.name}@{self.revision}" if self.revision else self.name
        try:
            about = hub.model_info(self.name, revision=self.revision)
            if about.gated:  # anyone may list its files, so the download would be the first to fail
                hub.auth_check(self.name)
            tree = hub.list_repo_tree(self.name, revision=about.sha, recursive=True)
            sizes = {entry.path: entry.size for entry in tree if isinstance(entry, hub.RepoFile)}
        except errors.GatedRepoError as error:
            fix = "Accept its terms on its page, and set HF_TOKEN or run `hf auth login`."
            raise BadInputError(f"The model {self.name} is gated.", fix) from error
        except Exception as error:  # what is raised depends on how the network fails
            status = getattr(getattr(error, "response", None), "status_code", None)
            if status in (401, 403, 404) or isinstance(error, errors.HFValidationError):
                fix = "Check the name. A private model needs HF_TOKEN, and a local folder has to exist."
                raise BadInputError(f"The Hugging Face Hub has no model {wanted}.", fix) from error
            reason = str(error).strip().partition("\n")[0]
            fix = "Check the network and HF_ENDPOINT, or give --model a local folder."
            raise RlbakeError(f"Could not ask the Hugging Face Hub about {wanted}: {reason}", fix) from error
        model = Model(self.name, _layers(sizes, wanted), commit=about.sha)
        size = decimal(sum(sizes[name] for layer in model.layers for name in layer))
        say(f"{model.path} will hold commit {about.sha}: {size} in {count(len(model.layers), 'layer')}")
        return model


def parse(given: str) -> Model | HubModel:
    text = given.strip()
    if text and (folder := user_path(text)).is_dir():
        return _local(Path(os.path.abspath(folder)))  # noqa: PTH100 (a link's own name is the one to keep)
    if not (match := _ID.fullmatch(text.removeprefix("https://huggingface.co/").rstrip("/"))):
        fix = "Give an id such as Qwen/Qwen2.5-0.5B-Instruct, with @REVISION if you like, or a model's folder."
        raise BadInputError(f"--model {text[:200]!r} is neither a folder nor a Hugging Face id.", fix)
    return HubModel(match[1], match[2])


def _local(folder: Path) -> Model:
    files = [path for path in (*folder.glob("*"), *folder.glob("*/*")) if path.is_file() and not is_private(path)]
    sizes = {str(path.relative_to(folder)): path.stat().st_size for path in files}
    layers = _layers(sizes, str(folder))
    for name in (name for layer in layers for name in layer if sizes[name] < 1024):
        if (folder / name).read_bytes().startswith(_LFS_POINTER):
            raise BadInputError(
                f"{folder / name} is a Git LFS pointer, not the file itself.", "Run `git lfs pull` there."
            )
    return Model(plain_name(folder.name), layers, folder=folder)


def _layers(sizes: Mapping[str, int], label: str) -> tuple[tuple[str, ...], ...]:
    names = sorted(name for name in sizes if name.isprintable() and "/." not in f"/{name}")
    chosen = [*filter(_goes_with_the_weights, names), *_weights(names, label)]
    room = max(LAYER_BYTES, 2 * sum(sizes[name] for name in chosen) // (_MAX_LAYERS - 1))
    layers = _packed(chosen, sizes, room)
    if room > _LARGEST_LAYER and len(smaller := _packed(chosen, sizes, _LARGEST_LAYER)) <= _MAX_LAYERS_TO_FIT:
        layers = smaller
    if (largest := max(sum(sizes[name] for name in layer) for layer in layers)) > _LARGEST_LAYER:
        say(
            f"warning: {label} needs a layer of {decimal(largest)}, and ghcr.io takes at most 10 GB."
            " Push to a registry that takes more, such as ECR, or mount the model instead.",
            "yellow",
        )
    return layers


def _packed(names: list[str], sizes: Mapping[str, int], room: int) -> tuple[tuple[str, ...], ...]:
    layers: list[list[str]] = [[]]
    for name in names:
        if layers[-1] and sum(sizes[file] for file in (*layers[-1], name)) > room:
            layers.append([])
        layers[-1].append(name)
    return tuple(map(tuple, layers))


def _weights(names: list[str], label: str) -> list[str]:
    for kind, index in _LOADABLE if "config.json" in names else ():
        if (files := list(filter(kind.fullmatch, names))) and (not index or index in names):
            if (shards := re.search(r"-of-(\d+)\.", files[-1])) and len(files) < int(shards[1]):
                raise BadInputError(
                    f"{label} has only {count(len(files), 'shard')} of its weights.", "Download the rest."
                )
            return [*filter(None, [index]), *files]
    fix = "Name a model that transformers can load."
    raise BadInputError(f"{label} needs a config.json, and weights as safetensors or pytorch_model.bin.", fix)


def _goes_with_the_weights(name: str) -> bool:
    is_read = "/" not in name or name.startswith(_CHAT_TEMPLATES) or PurePosixPath(name).suffix == ".py"
    return is_read and not _ANY_WEIGHTS.fullmatch(name)
