"""Programs written against release 0.1.0 keep working. Anything may be added, and defaults may change."""

import json
import re

import pytest

from parties.errors import InputError
from tests.released import commands, names
from vfl.jobs.job import read_job

RELEASED = json.loads(commands.LISTING.read_text())


@pytest.mark.slow
def test_every_public_name_takes_the_arguments_that_it_took():
    now, found = names.listing(), []
    for name, before in names.stored().items():
        reasons = names.breaks(before, now[name]) if name in now else ["it is gone"]
        found += [f"{name}: {reason}" for reason in reasons]
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    ("now", "reasons"),
    [
        ("(a, b=..., *, c=..., **rest)", []),
        ("(a=..., b=..., c=..., d=..., *, e=..., **others)", []),
        ("(a, b=..., **rest)", ["c is gone"]),
        ("(a, b=..., *, c=...)", ["*rest is gone"]),
        ("(x, b=..., *, c=..., **rest)", ["a is gone", "x is now required"]),
        ("(a, d=..., b=..., *, c=..., **rest)", ["b has moved"]),
        ("(a, *, b=..., c=..., **rest)", ["b is now keyword-only"]),
        ("(a, /, b=..., *, c=..., **rest)", ["a is now positional-only"]),
        ("(a, b, *, c=..., d, **rest)", ["b is now required", "d is now required"]),
        ("", ["it cannot be called any more"]),
    ],
)
def test_what_counts_as_a_break(now, reasons):
    assert names.breaks("(a, b=..., *, c=..., **rest)", now) == reasons


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_a_command_takes_the_flags_that_it_took(command):
    before, now = RELEASED["commands"][command], commands.flags()[command]
    for flag, takes in before.items():
        assert flag in now
        assert now[flag].startswith(takes.removesuffix(", required")), flag
    assert [flag for flag in now if "required" in now[flag] and "required" not in before.get(flag, "")] == []


@pytest.mark.parametrize(
    ("model", "table"), [(model, table) for model, tables in RELEASED["job keys"].items() for table in tables]
)
def test_a_job_knows_the_keys_that_it_knew(model, table, tmp_path):
    def is_known(key):
        tables = {"job": [f'model = "{model}"'], "parties.bank": ['label_column = "y"'], "parties.telco": []}
        tables.setdefault(table, []).append(f"{key} = 1")
        text = "".join(f"[{name}]\n" + "\n".join([*lines, ""]) for name, lines in tables.items())
        (tmp_path / "job.toml").write_text(f"version = 1\n{text}")
        try:
            read_job(tmp_path / "job.toml")
        except InputError as error:  # 1 is no value for most keys
            return not re.search(f'no key "{key}"', str(error))
        return True

    assert not is_known("never_a_key")
    assert [key for key in RELEASED["job keys"][model][table] if not is_known(key)] == []


@pytest.mark.slow
def test_commands_and_routes_give_the_json_keys_that_they_gave(tmp_path):
    now = commands.json_keys(tmp_path)
    assert [
        (name, key) for name, keys in RELEASED["json"].items() for key in keys if key not in now[name]
    ] == []
