"""Hydra imports every module of this package, and calls the plug-ins that it finds."""

from hydra.core.config_search_path import ConfigSearchPath
from hydra.plugins.search_path_plugin import SearchPathPlugin

from rltrain.verl import search_path


class RlbakeSearchPath(SearchPathPlugin):
    def manipulate_search_path(self, path: ConfigSearchPath) -> None:
        search_path.extend(path)
