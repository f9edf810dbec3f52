"""Reading tables as people save them, the rules for IDs, and preprocessing. See docs/data.md."""

from parties.data.encoders import BOUND, Block, Category, Number
from parties.data.ids import (
    Scan,
    canonical_ids,
    duplicate_error,
    group_ids,
    id_hint,
    id_notes,
    representatives,
    scan,
)
from parties.data.loading import load
from parties.data.preprocessor import Decision, LeftOut, Preprocessor, RawColumn
from parties.data.rarity import Rarity
from parties.data.spec import IdRules, TableSpec
from parties.data.table import Table
from parties.data.target import Target
from parties.data.writing import write_csv

__all__ = [
    "BOUND",
    "Block",
    "Category",
    "Decision",
    "IdRules",
    "LeftOut",
    "Number",
    "Preprocessor",
    "Rarity",
    "RawColumn",
    "Scan",
    "Table",
    "TableSpec",
    "Target",
    "canonical_ids",
    "duplicate_error",
    "group_ids",
    "id_hint",
    "id_notes",
    "load",
    "representatives",
    "scan",
    "write_csv",
]
