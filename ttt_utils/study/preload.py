"""Imported only by the process that kernels are copies of."""

import os
import signal

from ttt_utils.study.startup import importing

signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command answers Ctrl-C
os.environ.setdefault("MPLBACKEND", "module://matplotlib_inline.backend_inline")  # a kernel would set it too late

with importing():
    import ipykernel.kernelapp  # noqa: F401
    import sklearn.linear_model  # noqa: F401

    import ttt_utils.study.session  # noqa: F401
