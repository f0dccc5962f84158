"""A notebook's handle on its run: its parameters, the cached calls that notebooks share, and its record."""

import ast
import os
from collections.abc import Mapping, Sequence
from typing import Any

from ttt_utils.display import show
from ttt_utils.errors import unknown
from ttt_utils.study.bench import Bench
from ttt_utils.study.profile import load_settings
from ttt_utils.study.record import RUNNING_AS
from ttt_utils.study.recorder import Recorder
from ttt_utils.study.settings import Settings

PARAMETERS = ("profile", "data", "out", "seeds", "backbone", "epochs", "methods", "show_photos", "overrides")


class Study(Recorder, Bench):
    def __init__(self, notebook: str, settings: Settings) -> None:
        Bench.__init__(self, settings)
        Recorder.__init__(self, notebook, settings, self.dataset)

    @classmethod
    def open(cls, notebook: str, namespace: Mapping[str, Any]) -> "Study":
        """From a notebook's `globals()`, just after its parameters cell."""
        _refuse_unknown_injections(namespace.get("In", ()))
        given = {name: namespace[name] for name in PARAMETERS if namespace.get(name) is not None}
        profile, overrides = given.pop("profile"), given.pop("overrides", {})
        study = cls(os.environ.get(RUNNING_AS, notebook), load_settings(profile, overrides | given))
        show.begin(study.settings.profile, study.dataset.about)
        return study


def _refuse_unknown_injections(cells: Sequence[str]) -> None:
    """papermill itself only warns about a parameter that the notebook does not have."""
    for cell in cells:
        if cell.startswith("# Parameters\n"):
            for node in ast.walk(ast.parse(cell)):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id not in PARAMETERS:
                    raise unknown("parameter", node.id, PARAMETERS)
