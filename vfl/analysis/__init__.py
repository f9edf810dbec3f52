"""Questions about a job: what its columns hold, what each partner is worth, and what each level costs."""

from vfl.lazy import submodules

__getattr__ = submodules(__name__)
