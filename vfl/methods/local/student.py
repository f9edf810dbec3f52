"""A model of one party's own columns, taught on the common rows and adapted to the others."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from vfl.methods.local.fitting import batches, fit, steps_for
from vfl.methods.local.graph import neighbours, pseudo_labels
from vfl.methods.local.rows import as_targets, spare_rows
from vfl.networks.modules.layers import Select, perceptron
from vfl.networks.modules.model import Model
from vfl.networks.stages import Prepared
from vfl.plan.batches import Defaults


@dataclass(frozen=True)
class StudentConfig:
    """The options of `vfl.methods.options.Student`."""

    hidden: tuple[int, ...]
    dropout: float
    epochs: int
    unaligned: bool


def teach(stage: Prepared, options: StudentConfig, x: Tensor, targets: Tensor) -> nn.Sequential:
    """`x` holds the training rows and the unlabelled common ones. The result can be stored without code."""
    stream, parts = stage.stream("student"), [(x, targets)]
    if options.unaligned:
        spare = spare_rows(stage, unlabelled_common=False)
        x, targets = torch.cat([x, spare.x]), torch.cat([targets, as_targets(stage, spare.y)])
        parts = [(x[: len(targets)], targets)]
        if len(x) > len(targets):  # however many they are, guessed targets make up half of each step
            parts.append((x[len(targets) :], pseudo_labels(neighbours(x), targets, stage.loss)))
    unweighted = replace(stage.loss, class_weights=None)
    orders = [batches(len(rows), stream) for rows, _ in parts]

    def loss(model: Model) -> Tensor:
        picks = [(rows[at], aims[at]) for (rows, aims), at in zip(parts, map(next, orders), strict=True)]
        rows, aims = map(torch.cat, zip(*picks, strict=True))
        return unweighted.soft_mean(model.embed(rows), aims)

    # Columns that selection dropped are not read at prediction.
    selection = [layer for layer in stage.encoder if isinstance(layer, Select)]
    width = len(selection[-1].columns) if selection else x[0].numel()
    layers = perceptron((width, *options.hidden, stage.loss.outputs), stream)
    student = nn.Sequential(nn.Flatten(), *selection, nn.Dropout(options.dropout), *layers)
    steps, decay = steps_for(len(x), options.epochs), Defaults().prior / len(x)
    fit(stage, "Teaching a model of its own columns", student, loss, steps, decay)
    return student
