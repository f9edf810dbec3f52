import json
from dataclasses import dataclass
from pathlib import Path

import pytest

from parties.data import Preprocessor, TableSpec, Target
from parties.data.schema import Schema
from parties.errors import InputError
from tests.data.reading import customers, prepared, read

RELEASED = json.loads((Path(__file__).parents[1] / "released/runs/agg-p0/model/bank/model.json").read_text())


@dataclass(frozen=True)
class Renamed:
    midpoint: float
    sizes: tuple = ()


def test_a_field_is_stored_under_its_key_whatever_python_calls_it():
    schema = Schema(Renamed, "centre shape")
    assert schema.dump(Renamed(1.5, (2, 3))) == {"centre": 1.5, "shape": [2, 3]}
    assert schema.parse({"shape": [2, 3], "centre": 1.5}) == Renamed(1.5, (2, 3))
    assert schema.parse({"centre": 1.5}) == Renamed(1.5)
    with pytest.raises(ValueError, match="longer"):
        Schema(Renamed, "centre")


def test_released_records_are_written_again_under_their_keys():
    assert TableSpec.from_json(RELEASED["reading"]).to_json().items() >= RELEASED["reading"].items()
    assert Target.from_json(RELEASED["target"]).to_json() == RELEASED["target"]
    steps = Preprocessor.from_json(RELEASED["preprocessor"]).to_json()["steps"]
    for now, before in zip(steps, RELEASED["preprocessor"]["steps"], strict=True):
        assert now.items() >= before.items()


def test_keys_added_since_the_release():
    stored = prepared(read(customers()[["id", "city"]]))[0].to_json()
    assert list(stored) == ["version", "steps", "block", "styles", "unused"]
    assert list(stored["steps"][0])[-3:] == ["coded", "code_size", "rare"]
    assert TableSpec(rare_threshold=0.1).to_json()["rare_threshold"] == 0.1


def test_reading_options_come_back_as_they_were():
    spec = TableSpec(["a", "b"], "y", "last", ["c"], {"d": "date"}, [-9], ["NA"], ";", ",", "cp1252", 2, 3)
    assert TableSpec.from_json(json.loads(json.dumps(spec.to_json()))) == spec
    with pytest.raises(InputError, match="unknown key, 'later'"):
        TableSpec.from_json({"later": 1})
