"""Tells the user's own source files from those of Python and of installed packages."""

import os
import site
import sysconfig
from functools import lru_cache

_FOLDERS = tuple(
    os.path.join(os.path.realpath(each), "")
    for each in (
        *map(sysconfig.get_path, ("stdlib", "platstdlib", "purelib", "platlib")),
        *site.getsitepackages(),
        site.getusersitepackages(),
        os.path.dirname(os.path.dirname(__file__)),
    )
)


@lru_cache(maxsize=1024)
def is_installed(path: str) -> bool:
    """A cluster's modules put further folders of packages on the path."""
    path = os.path.realpath(path)
    return path.startswith(_FOLDERS) or bool(
        {"site-packages", "dist-packages"} & set(path.split(os.sep))
    )
