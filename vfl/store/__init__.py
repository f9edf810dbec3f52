"""What a party keeps on disk: model folders and checkpoints, in safetensors and JSON."""

from vfl.lazy import submodules

__getattr__ = submodules(__name__)
