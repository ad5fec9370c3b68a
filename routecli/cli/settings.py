"""The project defaults in `routecli.yaml`. Command-line flags override them."""

from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator

from routecli.analysis.gate_thresholds import GateThresholds
from routecli.base.atomic_write import SETTINGS_FILE_NAME
from routecli.base.config_model import ConfigModel, OneOrMany
from routecli.base.yaml_document import read_yaml_document

SETTINGS_PATH = Path(SETTINGS_FILE_NAME)

NameList = Annotated[tuple[str, ...], OneOrMany]
# A `gates:` key whose entries are all commented out is null in YAML.
_NullAsEmptyMapping = BeforeValidator(lambda raw_value: raw_value or {})


class Settings(ConfigModel):
    """The content of `routecli.yaml`."""

    policies: NameList = ()
    workloads: NameList = ()
    baseline: str | None = None
    models: NameList = ()
    outcomes: NameList = ()
    timezone: str | None = None
    task_by: str | None = None
    gates: Annotated[GateThresholds, _NullAsEmptyMapping] = GateThresholds()


def read_settings() -> Settings:
    """Read `routecli.yaml` in the working directory, or return the defaults if it is missing."""
    if not SETTINGS_PATH.exists():
        return Settings()
    return read_yaml_document(SETTINGS_PATH).parse_as(Settings)
