"""The one validator, and the messages of the options in `parties` and `psi` that it checks."""

from dataclasses import dataclass
from fractions import Fraction
from functools import partial

import numpy as np
import pytest

from parties.data import IdRules, TableSpec
from parties.errors import InputError
from parties.options import check_fields
from parties.runners import Hosts, Processes, Site
from psi import Terms

HOSTS = partial(Hosts, "a", {"a": Site(), "b": Site()}, active="a")
FUZZY = partial(Terms, method="fuzzy")


@dataclass(frozen=True)
class Layers:
    widths: tuple[int, ...]
    rate: float = 1.0

    def __post_init__(self):
        check_fields(self)


def test_values_become_plain_and_others_are_refused_by_name():
    assert repr(Layers([np.int64(3)], np.float32(0.5))) == "Layers(widths=(3,), rate=0.5)"
    with pytest.raises(InputError, match=r"^rate = '1' is not valid: it should be a valid number\.$"):
        Layers((), "1")


@pytest.mark.parametrize(
    ("kind", "keys", "message"),
    [
        (IdRules, {"fold_case": 1}, 'fold_case is "1". Set it to true or false.'),
        (TableSpec, {"decimal": "comma"}, 'decimal is "comma". Set it to "." or ",".'),
        (TableSpec, {"header_row": 0}, 'header_row is "0". Give a row number; the first is 1.'),
        (TableSpec, {"sheet": True}, 'sheet is "True". Give a sheet\'s name, or its number from 1.'),
        (TableSpec, {"rare_threshold": np.nan}, 'rare_threshold is "nan". Give a share of the rows, from 0'),
        (TableSpec, {"rare_threshold": False}, 'rare_threshold is "False". Give a share'),
        (Terms, {"min_overlap": 1.0}, "min_overlap is 1.0. Give a whole number from 0 to 100,000,000."),
        (FUZZY, {"top_k": True}, "top_k is True. Give a whole number from 1 to 16."),
        (FUZZY, {"min_bands": 0}, "min_bands is 0. Give a whole number from 1 to 128."),
        (FUZZY, {"bands": 4}, "min_bands is 8. Give a whole number from 1 to 4."),
        (FUZZY, {"compare": "{x}"}, """compare is '{x}'. Give "fields" or "rows"."""),
        (FUZZY, {"min_strength": "1"}, "min_strength is '1'. Give a number from 0 to 1."),
        (Processes, {"timeout": 0}, "`timeout` is 0. Give a number of seconds from 1 to 86400."),
        (HOSTS, {"timeout": "60"}, "`timeout` is '60'. Give a number of seconds"),
        (HOSTS, {"connect_timeout": np.nan}, "`connect_timeout` is nan. Give a positive number of seconds."),
    ],
)
def test_a_field_may_have_its_own_message(kind, keys, message):
    with pytest.raises(InputError) as refusal:
        kind(**keys)
    assert str(refusal.value).startswith(message)


@pytest.mark.parametrize("seconds", [True, 1, np.float32(1), Fraction(1)])
def test_every_number_that_the_release_took_as_a_timeout_is_taken(seconds):
    hosts = HOSTS(timeout=seconds, connect_timeout=seconds)
    assert hosts.timeout == hosts.connect_timeout == Processes(seconds).timeout == 1


def test_a_set_beyond_the_limit_of_its_method_is_refused():
    FUZZY().check_size("bank", 250_000)
    with pytest.raises(InputError, match='"bank" has 250,001 rows, and method "fuzzy" takes 250,000'):
        FUZZY().check_size("bank", 250_001)
