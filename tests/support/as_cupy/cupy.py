"""With this folder and tests/ on PYTHONPATH, any process imports the stand-in as CuPy."""

import sys

from support import fake_cupy

sys.modules.update(fake_cupy.modules())
