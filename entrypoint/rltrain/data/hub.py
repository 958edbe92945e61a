"""Download a task's public data set from the Hugging Face Hub."""

from fnmatch import fnmatch
from pathlib import Path

from rltrain.data import DataError, files
from rltrain.data.files import Record
from rltrain.data.tasks import SPLITS, Task


def download(task: Task) -> tuple[str, dict[str, list[Record]]]:
    """The commit that was read, and the records of each split."""
    import huggingface_hub as hub

    fix = "Check the network, or give the problems as local files."
    try:
        about = hub.dataset_info(task.hub_name)
        names = sorted(file.rfilename for file in about.siblings or [])
        paths = {
            split: [
                hub.hf_hub_download(task.hub_name, name, repo_type="dataset", revision=about.sha)
                for name in names
                if fnmatch(name, f"{task.hub_folder}/{split}-*.parquet")
            ]
            for split in SPLITS
        }
    except Exception as error:  # what is raised depends on how the network fails
        reason = str(error).strip().partition("\n")[0]
        raise DataError(f"Could not download {task.hub_name}: {reason}", fix) from error
    if not all(paths.values()):
        raise DataError(f"{task.hub_name} no longer has its parquet files in {task.hub_folder}/.", fix)
    return str(about.sha), {
        split: [record for path in paths[split] for record in files.read(Path(path), f"{task.hub_name} {split}")]
        for split in SPLITS
    }
