"""Leads Python's editable installs of the user's checkout to the worktree that a command runs in.

fanout puts this file first on PYTHONPATH, and Python imports it once the installs have been set up. The file `moves`
beside it holds pairs of a place in the checkout and its twin in the worktree, with a NUL after each path.
"""

from __future__ import annotations

import importlib
import os
import sys

HERE: str = os.path.dirname(__file__)


def lead_to_the_worktree() -> None:
    with open(os.path.join(HERE, "moves"), "rb") as file:
        paths = [os.path.normpath(os.fsdecode(path)) for path in file.read().split(b"\0")]
    moves = dict(zip(paths[::2], paths[1::2]))

    def moved(path: str) -> str:
        return moves.get(os.path.normpath(path), path)

    sys.path[:] = [moved(path) for path in sys.path if path != HERE]
    for name, finder in list(sys.modules.items()):
        if name.startswith("__editable__") and name.endswith("_finder"):
            mapping = getattr(finder, "MAPPING", {})
            mapping.update({module: moved(place) for module, place in mapping.items()})
            for places in getattr(finder, "NAMESPACES", {}).values():
                places[:] = map(moved, places)


def run_the_one_that_this_hides() -> None:
    own = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, own)


lead_to_the_worktree()
run_the_one_that_this_hides()
