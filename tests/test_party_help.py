"""`help()` on a party or a runner explains each parameter, and none that does not exist."""

import dataclasses
import inspect
import re

import pytest

import vfl
from parties.data import TableSpec
from parties.party import Limits


@pytest.mark.parametrize(
    "name", ["ActiveParty", "PassiveParty", "Dealer", "Threads", "Processes", "Hosts", "Site"]
)
def test_the_class_docstring_explains_every_parameter(name):
    kind = getattr(vfl, name)
    parameters = set(inspect.signature(kind).parameters)
    if "reading" in parameters:
        parameters |= {field.name for keys in (TableSpec, Limits) for field in dataclasses.fields(keys)}
    own = inspect.cleandoc(vars(kind)["__doc__"])
    assert sorted(re.findall(r"^    (\w+): \S+ \S+ \S", own, re.MULTILINE)) == sorted(parameters)
