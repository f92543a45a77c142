"""Makes a virtual environment, in the folder given, on top of the one that runs this.

All that the user has installed can be imported there, and whatever is installed next goes to the new folder.
"""

from __future__ import annotations

import os
import shlex
import shutil
import site
import sys
import sysconfig
import venv
from importlib import metadata

# They find their own installation through the interpreter that runs them.
STAY_WITH_THE_USER: frozenset[str] = frozenset({"conda", "conda-env", "mamba"})


def inherit_packages(own: str) -> None:
    folders = site.getsitepackages()
    if site.ENABLE_USER_SITE:
        folders.insert(0, site.getusersitepackages())
    lines = [f"import site; site.addsitedir({folder!a})\n" for folder in folders if os.path.isdir(folder)]
    for version in os.listdir(os.path.join(own, "lib")):
        # These files are read in the order of their names, and the worktree's own installs must come first.
        with open(os.path.join(own, "lib", version, "site-packages", "~inherited.pth"), "w", encoding="ascii") as file:
            file.writelines(lines)


def inherit_programs(own: str) -> None:
    """The user's `pip` or `pytest` would start the user's interpreter, so each is run by the new one."""
    folders = [os.path.join(site.getuserbase(), "bin")] if site.ENABLE_USER_SITE else []
    folders += [sysconfig.get_path("scripts"), os.path.dirname(sys.executable)]
    names = {"pip", "pip3", f"pip3.{sys.version_info.minor}"}
    for package in metadata.distributions():
        names.update(entry.name for entry in package.entry_points if entry.group == "console_scripts")

    python = shlex.quote(os.path.join(own, "bin", "python"))
    for name in names - STAY_WITH_THE_USER:
        script = shutil.which(name, path=os.pathsep.join(folders))
        path = os.path.join(own, "bin", name)
        if script and os.sep not in name and is_python(script) and not os.path.lexists(path):
            with open(path, "wb") as file:
                file.write(os.fsencode(f'#!/bin/sh\nexec {python} {shlex.quote(script)} "$@"\n'))
            os.chmod(path, 0o755)


def is_python(script: str) -> bool:
    with open(script, "rb") as file:
        first, second = file.readline(1024), file.readline(1024)
    # Installers start a script through sh if the interpreter's path is long or has a space.
    return first.startswith(b"#!") and (b"python" in first or second.startswith(b"'''exec'"))


def main(own: str) -> None:
    if not os.path.isabs(own):
        sys.exit(f"{own!r} is not an absolute path, and the folder is emptied first")
    venv.create(own, system_site_packages=sys.prefix == sys.base_prefix, symlinks=True, clear=True)
    inherit_packages(own)
    inherit_programs(own)
    # It says that all is done.
    with open(os.path.join(own, "inherits"), "wb") as file:
        file.write(os.fsencode(sys.prefix))


main(sys.argv[1])
