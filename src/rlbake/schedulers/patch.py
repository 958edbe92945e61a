"""--patch: a site's own additions to a request or a manifest, as a JSON merge patch (RFC 7386)."""

import json
import re
from typing import Any

import yaml

from rlbake.errors import BadInputError
from rlbake.paths import read_text, user_path
from rlbake.schedulers.base import Document

_MOST_BYTES = 1024 * 1024


def read_patch(given: str) -> Document:
    path = user_path(given)
    if not path.is_file() or path.stat().st_size > _MOST_BYTES:
        raise BadInputError(f"--patch {given[:200]} is not a file of at most 1 MiB.", "Name a JSON or YAML file.")
    text = read_text(path)
    try:
        patch = json.loads(text) if path.suffix.lower() == ".json" else yaml.load(text, _Loader)
        json.dumps(patch, allow_nan=False)  # refuses what JSON cannot hold
    except (ValueError, TypeError, RecursionError, yaml.YAMLError) as error:
        where = getattr(error, "problem_mark", None)
        reason = f"{getattr(error, 'problem', '')} on line {where.line + 1}" if where else error
        raise BadInputError(f"{path} cannot be read: {reason}.", "Correct it.") from error
    if not isinstance(patch, dict):
        raise BadInputError(f"{path} has no mapping at its top.", "Give it the shape of what --dry-run prints.")
    return patch


def merged(document: Any, patch: Any) -> Any:
    """Mappings are merged, null removes a key, and anything else replaces what was there, lists too."""
    if not isinstance(patch, dict):
        return patch
    result = dict(document) if isinstance(document, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(str(key), None)
        else:
            result[str(key)] = merged(result.get(str(key)), value)
    return result


class _Loader(yaml.SafeLoader):
    """Keeps a date, and a time such as 12:00:00, as the text that it is in JSON."""


def _text_or_integer(loader: Any, node: Any) -> object:
    return node.value if re.search(r"\d[:-]", node.value) else loader.construct_yaml_int(node)


for _tag in ("int", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _text_or_integer)
