"""A model of one party's own columns, taught on the common rows and adapted to the others."""

import torch
from torch import Tensor, nn

from vfl.methods.local.fitting import batches, fit, steps_for
from vfl.methods.local.graph import neighbours, pseudo_labels
from vfl.methods.local.rows import as_targets, soft_loss, spare_rows
from vfl.methods.options import Student
from vfl.nn.layers import Select, perceptron
from vfl.nn.model import Model
from vfl.plan.batches import Defaults
from vfl.training.run import Run


def teach(run: Run, options: Student, x: Tensor, targets: Tensor) -> nn.Sequential:
    """`x` holds the training rows and the unlabelled common ones. The result can be stored without code."""
    stream, task, parts = run.stream("student"), run.goal.task, [(x, targets)]
    if options.unaligned:
        spare = spare_rows(run, unlabelled_common=False)
        x, targets = torch.cat([x, spare.x]), torch.cat([targets, as_targets(run, spare.y)])
        parts = [(x[: len(targets)], targets)]
        if len(x) > len(targets):  # however many they are, guessed targets make up half of each step
            parts.append((x[len(targets) :], pseudo_labels(neighbours(x), targets, task)))
    orders = [batches(len(rows), stream) for rows, _ in parts]

    def loss(model: Model) -> Tensor:
        picks = [(rows[at], aims[at]) for (rows, aims), at in zip(parts, map(next, orders), strict=True)]
        rows, aims = map(torch.cat, zip(*picks, strict=True))
        return soft_loss(task, model.embed(rows), aims)

    # Columns that selection dropped are not read at prediction.
    selection = [layer for layer in run.encoder if isinstance(layer, Select)]
    width = len(selection[-1].columns) if selection else x[0].numel()
    layers = perceptron((width, *options.hidden, run.goal.outputs), stream)
    student = nn.Sequential(nn.Flatten(), *selection, nn.Dropout(options.dropout), *layers)
    steps, decay = steps_for(len(x), options.epochs), Defaults().prior / len(x)
    fit(run, "Teaching a model of its own columns", student, loss, steps, decay)
    return student
