"""A way to watch one party's training steps from inside that party, without changing them."""

from collections.abc import Sequence

from torch import Tensor


class StepObserver:
    """A watcher of steps. Each method is called as its event happens, and does nothing unless overridden.

    A method adds one in `on_built`. Messages as they travel are watched through `net.traffic.taps`.
    """

    def received(self, batch: int, sender: str, values: Tensor) -> None:
        """An embedding or a δ has come in the clear, for the batch of this index, and is decoded."""

    def head_ran(self, embeddings: Sequence[Tensor], deltas: Sequence[Tensor]) -> None:
        """Active party: the head has run both ways on the others' embeddings. No δ is defended yet."""

    def released(self, delta: Tensor, defended: Tensor) -> None:
        """Active party: one of those δ leaves, as its defences have changed it."""

    def penalised(self, terms: Sequence[Tensor]) -> None:
        """Passive party: its defences' penalties are about to be added to its gradients."""

    def updating(self) -> None:
        """The gradients are in `.grad`, and the optimiser is about to step."""
