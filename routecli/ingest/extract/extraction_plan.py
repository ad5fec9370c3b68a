"""The optional columns of a scan: the features and metadata fields that a command needs."""

import pickle
from dataclasses import replace
from functools import cached_property

import msgspec
from xxhash import xxh3_128_hexdigest

from routecli.workload.features import PromptFeature, ResponseFeature, ScanRequirements
from routecli.workload.schema import METADATA_ALIAS_FIELDS, METADATA_PREFIX

_FEATURE_PREFIX = "feature "


class ColumnSet(msgspec.Struct, frozen=True):
    """A set of optional columns: those in `names`, and all metadata if `has_all_metadata`."""

    names: frozenset[str]
    has_all_metadata: bool

    def __contains__(self, name: str) -> bool:
        return name in self.names or (self.has_all_metadata and name.startswith(METADATA_PREFIX))

    def __or__(self, other: ColumnSet) -> ColumnSet:
        return ColumnSet(self.names | other.names, self.has_all_metadata or other.has_all_metadata)


class ExtractionPlan(msgspec.Struct, frozen=True, dict=True):
    """The scan requirements, with their `features` keyed by column name."""

    requirements: ScanRequirements
    features: dict[str, PromptFeature | ResponseFeature]

    @classmethod
    def from_requirements(cls, requirements: ScanRequirements) -> ExtractionPlan:
        """Name each feature by a hash of its class and parameters, which every run shares."""
        features: dict[str, PromptFeature | ResponseFeature] = {}
        for feature in requirements.features:
            name = _FEATURE_PREFIX + xxh3_128_hexdigest(pickle.dumps(feature))
            while name in features:  # Two predictors from one weights file are not equal.
                name += "'"
            features[name] = feature
        return cls(requirements, features)

    @property
    def response_features(self) -> dict[str, ResponseFeature]:
        return {
            name: feature
            for name, feature in self.features.items()
            if isinstance(feature, ResponseFeature)
        }

    @cached_property
    def column_set(self) -> ColumnSet:
        requirements = self.requirements
        names = requirements.metadata_fields.union(self.features)
        return ColumnSet(names, requirements.include_all_metadata)

    def list_interfering_columns(self) -> list[str]:
        """List the optional columns whose extraction can change the values of other columns.

        A response that is read for a feature also supplies a missing token count. A metadata alias
        takes its values from a schema field only if it is required by name.
        """
        aliases = [
            field
            for field in self.requirements.metadata_fields
            if field.split(".")[1] in METADATA_ALIAS_FIELDS
        ]
        return sorted([*self.response_features, *aliases])

    def exclude_columns(self, columns: ColumnSet) -> ExtractionPlan | None:
        """Return this plan without `columns`, or None if that leaves nothing to extract."""
        features = {name: feature for name, feature in self.features.items() if name not in columns}
        requirements = replace(self.requirements, features=frozenset(features.values()))
        has_metadata = all(field in columns for field in requirements.metadata_fields) and (
            columns.has_all_metadata or not requirements.include_all_metadata
        )
        if has_metadata:
            requirements = ScanRequirements(requirements.features)
        return ExtractionPlan(requirements, features) if features or not has_metadata else None


def is_optional_column(name: str) -> bool:
    """Return whether the column `name` is extracted only if a plan requires it."""
    return name.startswith((_FEATURE_PREFIX, METADATA_PREFIX))
