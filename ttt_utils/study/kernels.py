"""One notebook through papermill, in a thread, so that several can run while the command watches and stops them."""

import logging
import os
import sys
import time
from collections import deque
from concurrent.futures import Executor, Future
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import papermill
from jupyter_client.manager import AsyncKernelManager
from nbclient.util import run_sync

from ttt_utils import cluster
from ttt_utils.device import device
from ttt_utils.progress import SECONDS_BETWEEN_TEXT_UPDATES, refresh_seconds
from ttt_utils.study.runs import STAGE


class Execution:
    """It starts when `pool` has room, and stores into `stage`."""

    def __init__(self, pool: Executor, source: Path, stage: Path, parameters: dict[str, Any]) -> None:
        self.stage = stage
        self.executed = stage / "notebooks" / source.name
        self._stderr: deque[str] = deque()
        self._stopped: Future[None] = Future()
        self._seconds = pool.submit(self._execute, source, parameters)

    def follow(self) -> float:
        """Pass on what it writes to stderr until it ends, and return the seconds that it took."""
        while not self._seconds.done() or self._stderr:
            if self._stderr:
                print(self._stderr.popleft(), end="", file=sys.stderr, flush=True)
            else:
                time.sleep(0.05)  # on Windows, Ctrl-C does not end a wait for a lock
        return self._seconds.result()

    def stop(self) -> None:
        self._seconds.cancel()
        self._stopped.cancel()

    def _execute(self, source: Path, parameters: dict[str, Any]) -> float:
        environment = os.environ | {SECONDS_BETWEEN_TEXT_UPDATES: str(refresh_seconds()), STAGE: str(self.stage)}

        class Kernel(AsyncKernelManager):
            async def start_kernel(kernel: Any, **options: Any) -> None:  # type: ignore[override]
                # A GPU's driver does not survive a fork, and a fork's killed workers would be reported as leaks.
                if sys.platform == "linux" and device().type == "cpu" and not cluster.in_use():
                    from ttt_utils.study.forks import Forking

                    kernel.provisioner = Forking(parent=kernel, kernel_spec=kernel.kernel_spec)
                await super().start_kernel(env=environment, **options)
                self._stopped.add_done_callback(lambda _: run_sync(kernel.provisioner.kill)())

        started = time.perf_counter()
        self.executed.parent.mkdir(parents=True)
        logging.getLogger("papermill").setLevel(logging.CRITICAL)
        papermill.execute_notebook(
            # papermill treats its paths as format strings.
            *(str(path).replace("{", "{{").replace("}", "}}") for path in (source, self.executed)),
            parameters,
            kernel_name="python3",
            language="python",
            progress_bar=False,
            stderr_file=SimpleNamespace(write=self._stderr.append, flush=lambda: None),
            store_widget_state=False,
            kernel_manager_class=Kernel,
            shutdown_kernel="immediate",
            extra_arguments=["--IPKernelApp.log_level=ERROR"],
        )
        return time.perf_counter() - started
