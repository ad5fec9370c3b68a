"""Resolution of model names: the user's `models:` entries first, then the price libraries."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import msgspec

from routecli.base.call_type import INPUT_ONLY_CALL_TYPES
from routecli.base.errors import InputError
from routecli.base.formatting import format_list, format_suggestion
from routecli.base.yaml_document import YamlDocument
from routecli.catalog.model import ModelInfo
from routecli.catalog.model_facts import find_model_facts
from routecli.catalog.sources.lookup import (
    LONG_CONTEXT_SUFFIX,
    find_builtin_model,
    list_builtin_model_names,
)
from routecli.catalog.sources.user_models import ModelSpec, UserPriceHistory
from routecli.catalog.token_counting import TokenizerName
lazy from routecli.catalog.sources.genai_prices_source import (
    normalize_provider,
    strip_version_suffix,
)
lazy from routecli.catalog.sources.non_chat_models import find_model_row, infer_call_type

_OVERRIDABLE_FIELDS = ModelSpec.model_fields.keys() & ModelInfo.__dataclass_fields__.keys()
# A suggestion compares a name with every name in the catalog, which is slow.
_MAX_SUGGESTION_COUNT = 20
_MAX_LIKE_DEPTH = 100


class _UserModelEntry(msgspec.Struct, frozen=True):
    """An entry of a `models:` block, with its `file:line`."""

    spec: ModelSpec
    location: str


class ModelCatalog:
    """The built-in models, with the user's additions and overrides."""

    def __init__(self) -> None:
        self._user_entries: dict[str, _UserModelEntry] = {}
        self._resolved_models: dict[tuple[str, str | None], ModelInfo] = {}
        self._override_names_by_key: dict[str, str] | None = None  # Built on first use.

    def add_models(
        self, specs: Mapping[str, ModelSpec], document: YamlDocument | None = None
    ) -> None:
        """Add `specs`, a `models:` block from `document`.

        Entries for the same model are merged. Conflicting values raise an `InputError`.
        """
        self._resolved_models.clear()
        self._override_names_by_key = None
        for name, spec in specs.items():
            location = document.locate_value(name) if document else "models"
            entry = _UserModelEntry(spec, location)
            if existing_entry := self._user_entries.get(name.lower()):
                entry = _merge_entries(name, existing_entry, entry)
            self._user_entries[name.lower()] = entry

    @property
    def has_rate_limits(self) -> bool:
        """Whether any of the user's entries sets `limits`."""
        return any(entry.spec.limits for entry in self._user_entries.values())

    def list_model_names(self) -> list[str]:
        """List the user's model names, then the built-in ones."""
        return list(dict.fromkeys([*self._user_entries, *list_builtin_model_names()]))

    def list_user_model_names(self) -> list[str]:
        """List the names in the user's `models:` blocks, in lower case."""
        return list(self._user_entries)

    def list_user_tokenizers(self) -> dict[str, tuple[TokenizerName | None, float]]:
        """Map each entry that selects a tokenizer to its model's `tokenizer` and `token_scale`."""
        models = {
            name: self.resolve_model(name)
            for name, entry in self._user_entries.items()
            if entry.spec.tokenizer or entry.spec.like
        }
        return {name: (model.tokenizer, model.token_scale) for name, model in models.items()}

    def resolve_model(self, name: str, provider: str | None = None) -> ModelInfo:
        """Return the model called `name`, as served by `provider` if one is given.

        An unknown name gives a model whose `prices` is None.
        """
        cache_key = (name, provider)
        if cache_key not in self._resolved_models:
            model = self._lookup_model(name)
            if provider and normalize_provider(provider) != model.provider:
                hosted_model = self._lookup_model(f"{provider}/{name}")
                if hosted_model.prices:
                    model = hosted_model
                model = replace(model, provider=normalize_provider(provider))
            self._resolved_models[cache_key] = replace(model, name=name)
        return self._resolved_models[cache_key]

    def build_unknown_models_error(
        self, locations: Mapping[str, str], hint: str = ""
    ) -> InputError:
        """Build one error for all the unknown models, with a `models:` template to complete.

        Args:
            locations: The `file:line` or flag where each model name appears.
            hint: An alternative fix, appended to the sentence that introduces the template.
        """
        known_names = self.list_model_names()
        lines = []
        for index, (name, location) in enumerate(locations.items()):
            line = f"{location}: unknown model {name!r}."
            if index < _MAX_SUGGESTION_COUNT:
                line += format_model_suggestion(name, known_names)
            lines.append(line)
        lines.append(f"To set the prices, add this to a --models file{hint}:")
        lines.append("models:")
        for name in locations:
            quoted_name = json.dumps(name, ensure_ascii=False)
            lines.append(
                f"  {quoted_name}: {{input_usd_per_mtok: PRICE, output_usd_per_mtok: PRICE}}"
            )
        return InputError("\n".join(lines))

    def _lookup_model(self, name: str, visited_names: tuple[str, ...] = ()) -> ModelInfo:
        """Find `name` among the user's entries, and then among the built-in models.

        `visited_names` are the entries on the current chain of `like` references. They are
        skipped, so that a cycle terminates.
        """
        normalized_name = name.strip().lower()
        entry_name = self._find_user_entry_name(normalized_name)
        if entry_name is not None and entry_name not in visited_names:
            return self._build_user_model(entry_name, visited_names)
        if builtin_model := find_builtin_model(name):
            return builtin_model
        return _build_unpriced_model(name, provider="")

    def _find_user_entry_name(self, name: str) -> str | None:
        """Return the name of the user's entry that applies to the lower-case `name`, if any."""
        if name in self._user_entries:
            return name
        if builtin_model := find_builtin_model(name):
            return self._find_override_name(builtin_model.key)
        name = name.removesuffix(LONG_CONTEXT_SUFFIX)
        unprefixed_name = name.partition("/")[2]
        variants = (
            name,
            unprefixed_name,
            strip_version_suffix(name),
            strip_version_suffix(unprefixed_name),
        )
        return next((variant for variant in variants if variant in self._user_entries), None)

    def _find_override_name(self, model_key: str) -> str | None:
        """Return the name of the entry that overrides the built-in model `model_key`, if any."""
        if self._override_names_by_key is None:
            names_by_key: dict[str, str] = {}
            for entry_name, entry in self._user_entries.items():
                # An entry with `like` defines a separate model.
                if not entry.spec.like and (builtin_model := find_builtin_model(entry_name)):
                    names_by_key.setdefault(builtin_model.key, entry_name)
            self._override_names_by_key = names_by_key
        return self._override_names_by_key.get(model_key)

    def _build_user_model(self, name: str, visited_names: tuple[str, ...]) -> ModelInfo:
        """Apply the user's entry `name` to its base model."""
        entry = self._user_entries[name]
        spec = entry.spec
        base_model = self._find_base_model(name, visited_names)
        is_input_only = (spec.call_type or base_model.call_type) in INPUT_ONLY_CALL_TYPES
        required_rates = {"input"} if is_input_only else {"input", "output"}
        if not base_model.prices and not spec.explicit_rates.keys() >= required_rates:
            raise InputError(
                f"{entry.location}: model {name!r} is not in the catalog. Set input_usd_per_mtok "
                "and output_usd_per_mtok, or set `like` to another model."
                f"{format_suggestion(name, list_builtin_model_names())}"
            )
        prices = base_model.prices
        if spec.explicit_rates or spec.discount or spec.tier_multipliers:
            prices = UserPriceHistory(spec, entry.location, base_model.prices)
        return replace(base_model, key=name, prices=prices, **_collect_overrides(spec, base_model))

    def _find_base_model(self, name: str, visited_names: tuple[str, ...]) -> ModelInfo:
        """Return the model that supplies the defaults for the user's entry `name`."""
        entry = self._user_entries[name]
        if entry.spec.like:
            if len(visited_names) == _MAX_LIKE_DEPTH:
                raise InputError(
                    f"{entry.location}: the chain of `like` references from {visited_names[0]!r} "
                    f"exceeds the limit of {_MAX_LIKE_DEPTH}. Refer to its last model directly."
                )
            base_model = self._lookup_model(entry.spec.like, (*visited_names, name))
            if not base_model.prices:
                raise self.build_unknown_models_error({entry.spec.like: entry.location})
            return base_model
        if builtin_model := find_builtin_model(name):
            return builtin_model
        return _build_unpriced_model(name, provider=name)


def _build_unpriced_model(name: str, provider: str) -> ModelInfo:
    """Describe the model `name`, which neither price library prices by token."""
    facts = find_model_facts(name)
    return ModelInfo(
        name,
        key=name.strip().lower(),
        provider=provider,
        call_type=infer_call_type(name, find_model_row(name)),
        tokenizer=facts.tokenizer,
        token_scale=facts.token_scale,
    )


def format_model_suggestion(name: str, known_names: list[str]) -> str:
    """Return a hint to append to the error for the unknown model `name`, or ""."""
    lower_name = name.lower()
    hosted_names = [known for known in known_names if known.endswith(f"/{lower_name}")]
    if hosted_names:
        return f" Its price depends on the provider. Use one of: {format_list(hosted_names, 4)}."
    partial_match_count = sum(lower_name in known for known in known_names)
    if len(name) > 2 and partial_match_count > 1:
        return f" Run `routecli models {shlex.quote(name)}` to list the matching models."
    return format_suggestion(name, known_names)


def _collect_overrides(spec: ModelSpec, base_model: ModelInfo) -> dict[str, Any]:
    """Return the fields of `base_model` that `spec` replaces, other than the prices."""
    overrides = {
        field: value for field in _OVERRIDABLE_FIELDS if (value := getattr(spec, field)) is not None
    }
    if spec.tokenizer:
        overrides["token_scale"] = 1.0
    if spec.provider:
        overrides["provider"] = normalize_provider(spec.provider)
    if spec.base_url and spec.base_url != base_model.base_url:
        # The base model's API key must not be sent to a different host.
        overrides.setdefault("api_key_env", None)
    return overrides


def _merge_entries(name: str, existing: _UserModelEntry, new: _UserModelEntry) -> _UserModelEntry:
    """Merge two entries for the model `name`, and reject a field that they set differently."""
    new_values = {field: getattr(new.spec, field) for field in sorted(new.spec.model_fields_set)}
    for field, value in new_values.items():
        if field in existing.spec.model_fields_set and getattr(existing.spec, field) != value:
            raise InputError(
                f"{new.location}: {field} of model {name!r} differs from its value at "
                f"{existing.location}. A model has one definition per run: rename this entry, "
                f"and set `like: {name}`."
            )
    return _UserModelEntry(existing.spec.model_copy(update=new_values), new.location)
