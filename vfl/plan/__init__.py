"""What the parties agree before they train: terms, batches and the disclosure."""

from vfl.lazy import submodules

__getattr__ = submodules(__name__)
