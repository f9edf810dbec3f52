"""Error feedback: what a codec loses of one message is made up in the next one with the same key."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from parties.net import Channel, Message
from vfl.compression.codec import Bytes, Codec, Floats


class _Memory:
    """One end of one message, which must be declared as `Array(np.uint8)`."""

    def __init__(self, codec: Codec, message: Message[Bytes]) -> None:
        self.codec = codec
        self.message = message
        self._kept: dict[str, Floats] = {}

    def state(self) -> dict[str, NDArray[Any]]:
        """For a checkpoint. Every name starts with the message's."""
        return dict(self._kept)

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        """Takes its own arrays from a checkpoint's, and ignores the others."""
        self._kept = {k: array for k, array in state.items() if k.startswith(f"{self.message.name}/")}

    def _name(self, peer: Channel, key: object) -> str:
        return f"{self.message.name}/{peer.peer}/{key}"

    def _send(self, peer: Channel, values: Floats) -> Floats:
        """Returns the values as the receiver decodes them."""
        data = self.codec.encode(values)
        peer.send(self.message, data)
        return self.codec.decode(data, *values.shape)


class Feedback(_Memory):
    """Error feedback for values that add up, such as gradients: the sender carries over what was lost."""

    def send(self, peer: Channel, values: Floats, key: object = "") -> None:
        name = self._name(peer, key)
        owed = values + self._kept.get(name, np.float32(0))
        self._kept[name] = owed - self._send(peer, owed)

    def recv(self, peer: Channel, *shape: int, key: object = "") -> Floats:
        return self.codec.recv(peer, self.message, *shape)


class FadingFeedback(Feedback):
    """Error feedback for rows that are seldom sent: what is carried over never outweighs their new values.

    An epoch on, a row's gradient may have all but vanished, and its old error would only mislead.
    """

    def send(self, peer: Channel, values: Floats, key: object = "") -> None:
        if (lost := self._kept.get(name := self._name(peer, key))) is not None:
            new, old = (np.linalg.norm(rows, axis=-1, keepdims=True) for rows in (values, lost))
            self._kept[name] = lost * np.divide(new, old, out=np.ones_like(old), where=new < old)
        super().send(peer, values, key)


class Tracker(_Memory):
    """Error feedback for values that drift: both ends keep an estimate, and its error is sent (EF21)."""

    def send(self, peer: Channel, values: Floats, key: object = "") -> None:
        name = self._name(peer, key)
        known = self._kept.get(name, np.float32(0))
        self._kept[name] = known + self._send(peer, values - known)

    def recv(self, peer: Channel, *shape: int, key: object = "") -> Floats:
        name = self._name(peer, key)
        self._kept[name] = self._kept.get(name, np.float32(0)) + self.codec.recv(peer, self.message, *shape)
        return self._kept[name].copy()
