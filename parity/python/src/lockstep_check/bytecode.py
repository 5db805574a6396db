"""Chooses where Python caches bytecode, since a `__pycache__` that a side writes is gone after the check."""

import os
import sys
from typing import Any


def redirect(view: str) -> None:
    importer: Any = sys.modules["_frozen_importlib_external"]
    usual_place = importer.cache_from_source
    birth = os.stat(f"{view}/birth").st_ctime_ns
    lasting = os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "lockstep/bytecode")
    project = os.path.join(os.getcwd(), "")

    def cache_from_source(source: Any, *arguments: Any, **options: Any) -> str:
        usual: str = usual_place(source, *arguments, **options)
        is_installed = "-packages/" in usual
        try:
            changed = os.stat(source).st_ctime_ns
            if not is_installed:
                # This lists it among the files that the side has read, which its bytecode would hide.
                os.close(os.open(source, os.O_RDONLY))
        except OSError:
            return usual
        # Bytecode knows its source only by size and second, so that of one side's file could pass for the other's.
        if changed >= birth:
            return f"{view}/scratch/bytecode{os.path.abspath(usual)}"
        if sys.pycache_prefix or os.path.exists(usual) or (not is_installed and usual.startswith(project)):
            return usual
        return lasting + os.path.abspath(usual)

    importer.cache_from_source = cache_from_source
