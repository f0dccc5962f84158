"""JupyterLab on the study's home, so that the notebooks' links reach the published runs and the manual."""

import os
from collections.abc import Sequence
from typing import Any

from ttt_utils.study.locations import home

WIDGET = "application/vnd.jupyter.widget-view+json"
_NOTE = "*An interactive view, which is not saved. Run this cell to bring it back.*"


def serve(options: Sequence[str]) -> None:
    """Until it is shut down. `options` are JupyterLab's own."""
    from jupyterlab.labapp import LabApp

    first = "start.ipynb" if (home() / "start.ipynb").exists() else "notebooks"
    ours = {
        "ServerApp.root_dir": home(),
        "ServerApp.allow_root": os.name == "posix" and os.getuid() == 0,
        "LabApp.default_url": f"/lab/tree/{first}",
        "LabApp.check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
        "ContentsManager.pre_save_hook": f"{__name__}.replace_widgets",
    }
    LabApp.launch_instance([*(f"--{name}={value}" for name, value in ours.items()), *options])


def replace_widgets(model: dict[str, Any], **_: object) -> None:
    """In a notebook that is being saved. A widget ends with its kernel, and would open again as an error."""
    for cell in model["content"]["cells"] if model["type"] == "notebook" else ():
        for output in cell.get("outputs", ()):
            if WIDGET in output.get("data", {}):
                output["data"] = {"text/markdown": _NOTE}
