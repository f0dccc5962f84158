"""Reading a profile and laying parameters over it. Every mistake is caught here, before any work starts."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from ttt_utils.errors import StudyError, unknown
from ttt_utils.study.locations import PROFILES
from ttt_utils.study.settings import Settings


def load_settings(profile: str, parameters: Mapping[str, Any] | None = None) -> Settings:
    """`profile` is a shipped name or a YAML file. A parameter's name may reach into a section: `training.lr`."""
    settings = _validated(_read(str(profile), ()), Path(profile).stem, parameters or {})
    for variants in (settings.aware.variants, settings.aggregation.models, settings.aggregation.larger):
        for variant in (variants or {}).values():
            varied(settings, variant)
    varied(settings, {"tuning": settings.continual.tuning})
    return settings


def varied(settings: Settings, parameters: Mapping[str, Any]) -> Settings:
    return _validated(settings.model_dump(), settings.profile, parameters)


def _validated(content: dict[str, Any], profile: str, parameters: Mapping[str, Any]) -> Settings:
    for name, value in parameters.items():
        for part in reversed(name.split(".")):
            value = {part: value}
        content = _merged(content, value)
    for name in content.keys() - Settings.model_fields.keys():
        raise unknown("parameter", name, Settings.model_fields)
    try:
        return Settings.model_validate(content | {"profile": profile})
    except ValidationError as error:
        problem = error.errors()[0]
        name = ".".join(str(part) for part in problem["loc"])
        if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            section = Settings.model_fields[str(problem["loc"][0])].annotation
            raise unknown(
                "parameter", name, (f"{problem['loc'][0]}.{known}" for known in section.__annotations__)
            ) from None
        if problem["type"] == "missing":
            raise StudyError(f"The profile does not set '{name}'. Set it, or start with `extends: demo`.") from None
        raise StudyError(f"The parameter '{name}' cannot be {problem['input']!r}. {problem['msg']}.") from None


def _read(profile: str, extending: tuple[Path, ...]) -> dict[str, Any]:
    shipped = {path.stem: path for path in sorted(PROFILES.glob("*.yaml"))}
    path = shipped.get(profile) or (extending[-1].parent if extending else Path()) / profile
    if not path.is_file():
        raise unknown("profile", profile, [*shipped, "the path of a YAML file"])
    if path.resolve() in extending:
        raise StudyError(f"{path} extends itself. Point `extends` at another profile.")
    try:
        content = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise StudyError(f"{path} is not valid YAML ({' '.join(str(error).split())}). Mend that line.") from None
    if not isinstance(content, dict):
        raise StudyError(f"{path} holds no settings. Write one `name: value` per line.")
    parent = content.pop("extends", None)
    return _merged(_read(str(parent), (*extending, path.resolve())), content) if parent else content


def _merged(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {name: _merged(base.get(name), value) for name, value in changes.items()}
