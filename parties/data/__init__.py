"""Tables as people save them, the rules for IDs, and preprocessing. See docs/data.md.

`read` turns files into cells, `parse` cells into values, and `prepare` values into features.
"""

from parties.data.loading import load
from parties.data.parse.ids import (
    Scan,
    canonical_ids,
    duplicate_error,
    group_ids,
    id_hint,
    id_notes,
    representatives,
    scan,
)
from parties.data.parse.table import Table
from parties.data.prepare.binned import Binned
from parties.data.prepare.encoders import BOUND, Block, Category, Number
from parties.data.prepare.preprocessor import Decision, LeftOut, Preprocessor, RawColumn
from parties.data.prepare.rarity import Rarity
from parties.data.prepare.target import Target
from parties.data.spec import IdRules, TableSpec
from parties.data.writing import write_csv

__all__ = [
    "BOUND",
    "Binned",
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
