"""Hatchling's build hook: puts the compiled modules into a wheel, beside their sources."""

from pathlib import Path
from runpy import run_path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileHook(BuildHookInterface):  # type: ignore[type-arg]  # Their number varies by release.
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._folder = TemporaryDirectory()
        if version == "editable":
            # Compiled files would hide later edits of their sources.
            return
        # Hatchling loads this file by its path, so its neighbours cannot be imported.
        build = run_path(str(Path(__file__).with_name("extensions.py")))["build"]
        if built := build(Path(self.root), Path(self._folder.name)):
            build_data["force_include"] |= {str(file): str(to) for file, to in built.items()}
            build_data.update(pure_python=False, infer_tag=True)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._folder.cleanup()
