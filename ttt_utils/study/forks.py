"""Kernels that start as copies of one process, which has spent the seconds that the imports take. For Linux."""

import multiprocessing
import os
import signal
import threading
from typing import Any

from jupyter_client.provisioning import LocalProvisioner

multiprocessing.set_forkserver_preload(["ttt_utils.study.preload"])


class Forking(LocalProvisioner):
    async def launch_kernel(self, cmd: list[str], **options: Any) -> Any:
        fork = _Fork(target=_serve, args=(cmd[cmd.index("-f") :], options["env"]))
        fork.start()
        self.process, self.pgid = fork, fork.pid  # type: ignore[assignment]
        return self.connection_info


class _Fork(multiprocessing.context.ForkServerProcess):
    """With what a provisioner asks of a `Popen`."""

    stdin = stdout = stderr = None

    def poll(self) -> int | None:
        return self.exitcode

    wait = poll  # called only once it has ended

    def send_signal(self, _: int) -> None:  # called only if it leads no group yet, or no longer
        self.kill()


def _serve(arguments: list[str], environment: dict[str, str]) -> None:
    from ipykernel.kernelapp import launch_new_instance

    os.setsid()  # so that Ctrl-C reaches only the command, and a kill reaches the kernel's workers too
    os.environ.clear()
    os.environ.update(environment)
    multiprocessing.set_start_method(None, force=True)  # as in any other kernel
    threading.Thread(target=_end_with, args=[multiprocessing.parent_process()], daemon=True).start()
    launch_new_instance(arguments, parent_handle=os.getppid())


def _end_with(command: multiprocessing.Process) -> None:
    command.join()
    os.killpg(0, signal.SIGKILL)
