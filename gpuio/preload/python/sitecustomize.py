"""Starts the Python hooks of `gpuiofs run`, and then makes way for the program's own sitecustomize.

Every interpreter that the program starts runs this file, so it keeps to syntax that all can read.
"""

import os
import sys

try:
    if sys.version_info >= (3, 10):  # noqa: UP036
        import _gpuiofs_hooks  # noqa: F401
except Exception:  # the program runs without the hooks
    pass

here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]

# The next one takes this one's place in sys.modules. If there is none, the site module gets the
# ImportError that it would have got anyway.
del sys.modules[__name__]
__import__("sitecustomize")
