"""What a party's defences must remember if a run is cut short: their secret draw, and the releases so far."""

import json
import secrets
from pathlib import Path

from parties.crypto.randomness import SEED_BYTES
from parties.errors import InputError
from parties.files import write_atomically

FORMAT = 1


class Journal:
    """A count of releases, written ahead of each, so that a crash can leave too many and never too few.

    An unfinished attempt on the same `subject` (the data and the defences) is carried on, checkpoint or not.
    """

    def __init__(self, path: Path | None, subject: str, must_exist: bool = False) -> None:
        self._path, self._subject = path, subject
        self.seed, self._earlier, self._now = secrets.token_bytes(SEED_BYTES), 0, 0
        if not (path and path.exists() and self._read(path)) and must_exist:
            raise InputError(
                f"Cannot resume: {path} is missing, or is of other data or defences. Without it, noise would "
                "be drawn again and ε counted too low. Put it back, or start again without --resume."
            )
        self._write()

    @property
    def releases(self) -> int:
        """The most times that any row has been released, over all attempts."""
        return self._earlier + self._now

    def reach(self, releases: int) -> None:
        """Notes that this attempt is about to have released some row so many times."""
        if releases > self._now:
            self._now = releases
            self._write()

    def _read(self, path: Path) -> bool:
        try:
            stored = json.loads(path.read_bytes())
            if (version := stored["format"]) == FORMAT:
                if same := stored["subject"] == self._subject:
                    self.seed, self._earlier = bytes.fromhex(stored["seed"]), int(stored["releases"])
                return bool(same)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{path} cannot be read ({error}). Put it back, or use another folder."
            ) from error
        raise InputError(f"{path} is in format {version}, and this vfl reads {FORMAT}. Upgrade vfl.")

    def _write(self) -> None:
        if self._path:
            stored = {"format": FORMAT, "subject": self._subject, "seed": self.seed.hex()}
            write_atomically(self._path, json.dumps(stored | {"releases": self.releases}).encode(), 0o600)
