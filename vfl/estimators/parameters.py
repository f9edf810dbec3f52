"""scikit-learn's contract for parameters, without importing it: that would add seconds to every command."""

import copy
import dataclasses
import inspect
import sys
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, Self

from parties.errors import InputError, suggest
from vfl.plan.options import check_keys

Settings = dict[str, Any]  # an estimator's parameters by name


class Parameters:
    """The constructor's keywords, which are stored as given and checked only when they are used."""

    @classmethod
    def parameter_names(cls) -> list[str]:
        return list(inspect.signature(cls).parameters)

    def _store(self, arguments: Settings) -> None:
        vars(self).update({name: arguments[name] for name in self.parameter_names()})

    def _settings(self) -> Settings:
        """The parameters, with whatever a job file may spell as text or tables turned into options."""
        return self.get_params()

    def get_params(self, deep: bool = True) -> Settings:
        """The constructor's keywords, so that `type(model)(**model.get_params())` is an unfitted copy."""
        return {name: getattr(self, name) for name in self.parameter_names()}

    def set_params(self, **parameters: Any) -> Self:
        """Changes parameters, or with `__` an option's fields, as in `level__key_bits=3072`."""
        known, changed = self.parameter_names(), copy.copy(self)
        plain, nested = _split(parameters)
        for name in (plain.keys() | nested.keys()) - set(known):
            raise InputError(f'{type(self).__name__} has no parameter "{name}". {suggest(name, known)}')
        vars(changed).update(plain)
        for name, fields in nested.items():
            given = getattr(changed, name)
            option = given if isinstance(given, Mapping) else changed._settings()[name]
            setattr(changed, name, _with_fields(option, fields, name))
            changed._settings()  # which refuses a table's unknown keys
        vars(self).update(changed.get_params())
        return self

    def __repr__(self) -> str:
        defaults = inspect.signature(type(self)).parameters
        given = {k: v for k, v in self.get_params().items() if repr(v) != repr(defaults[k].default)}
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in given.items())})"

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags

        return Tags(estimator_type=None, target_tags=TargetTags(required=False))


def _split(parameters: Settings) -> tuple[Settings, dict[str, Settings]]:
    """Those with plain names; and the others, by what comes before their first `__`."""
    nested: dict[str, Settings] = defaultdict(dict)
    for key, value in parameters.items():
        name, nests, rest = key.partition("__")
        if nests:
            nested[name][rest] = value
    return {key: value for key, value in parameters.items() if "__" not in key}, nested


def _with_fields(option: Any, changes: Settings, where: str) -> Any:
    """A copy of an option or of its table. Other estimators may hold the same object."""
    plain, nested = _split(changes)
    if isinstance(option, Mapping | str):
        fields = dict(option) if isinstance(option, Mapping) else {"kind": option}
    elif dataclasses.is_dataclass(option):
        fields = {field.name: getattr(option, field.name) for field in dataclasses.fields(option)}
        check_keys(plain | nested, list(fields), where)
    else:
        raise InputError(f"{where} is {option!r}, which has no fields to set. Set {where} as a whole.")
    fields |= plain
    fields |= {
        name: _with_fields(fields.get(name), each, f"{where}__{name}") for name, each in nested.items()
    }
    return fields if isinstance(option, Mapping | str) else type(option)(**fields)


def not_fitted(text: str) -> InputError:
    """Also an AttributeError, for `hasattr`; and scikit-learn's own error, where that is imported."""
    theirs = getattr(sys.modules.get("sklearn.exceptions"), "NotFittedError", AttributeError)
    error: InputError = type("NotFittedError", (InputError, theirs), {})(text)
    return error
