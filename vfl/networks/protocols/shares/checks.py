"""What cannot run on shares is refused here, before any message that depends on features or labels."""

from collections.abc import Sequence

from torch import nn

from parties.errors import InputError
from parties.net import Roster
from vfl.mpc.backends import backend_for
from vfl.mpc.fixed import INPUT_BOUND
from vfl.mpc.model import ACTIVATIONS, KINDS
from vfl.networks.modules.layers import flatten, split_frozen
from vfl.networks.role import LevelContext, ModuleDesign
from vfl.plan.batch_rule import LEAST_ROWS_PER_UNIT
from vfl.plan.shapes import ModelShapes
from vfl.plan.terms import NetworkTerms

MAX_WEIGHTS = 1 << 23

_SUPPORTED = {nn.Linear, nn.LazyLinear, *(getattr(nn, kind) for kind in ACTIVATIONS)}


def check(terms: NetworkTerms, roster: Roster, design: ModuleDesign) -> None:
    level, party = terms.level.name, design.party
    _check_layers(design.bottom, f'The bottom of "{party}"', level, "P1")
    _check_layers(design.head, "The head", level, "P2")
    if design.own_optimizer and terms.level.shares_optimizer:
        raise InputError(
            f"{level} trains by SGD with momentum, so it cannot use the optimizer or lr_scheduler of "
            f'"{party}". Remove it, '
            "or use P2(hide_embeddings=True), where each party steps its own."
        )
    if design.defenses:
        raise InputError(
            f'{level} shows no embedding and no row\'s gradient for the defenses of "{party}" to act on. '
            "Remove them, or use level P1 or P2."
        )
    for name in ("learning_rate", "weight_decay", "l1"):
        if (getattr(terms, name) or 0) > INPUT_BOUND:
            raise InputError(f"On shares, {name} can be {INPUT_BOUND} at most. Lower it.")
    backend_for(roster).check(level)


def check_weights(level: str, shapes: ModelShapes) -> None:
    layers = [layer for outline in (*shapes.bottoms.values(), shapes.head) for layer in outline.layers]
    count = sum((layer.inputs + 1) * layer.outputs for layer in layers if layer.kind == "Linear")
    if not 0 < count <= MAX_WEIGHTS:
        raise InputError(
            f"{level} trains from 1 to {MAX_WEIGHTS:,} weights, and this model has {count:,}. Change its "
            "layers (frozen ones at the start of a bottom do not count), or use level P1."
        )


def check_sizes(context: LevelContext) -> None:
    """What is known only once the modules are built and the task is settled."""
    level, shapes, net = context.terms.level.name, context.shapes, context.net
    outlines = [*shapes.bottoms.values(), shapes.head]
    layers = [layer for outline in outlines for layer in outline.layers]
    if unknown := {layer.kind for layer in layers} - set(KINDS):
        raise InputError(f"{level} cannot run {min(unknown)} on shares. Use level P1.")
    check_weights(level, shapes)
    declared = shapes.bottoms[net.name].layers + (shapes.head.layers if net.is_active else ())
    for module, layer in zip(own_layers(context), declared, strict=True):
        if isinstance(module, nn.Linear) and module.in_features != layer.inputs:
            raise InputError(
                f'At {level}, a Linear layer of "{net.name}" must take one vector for each row. Put '
                "nn.Flatten() before it, or use level P1."
            )


def check_opening(context: LevelContext, rows: int) -> None:
    """P3: a bottom's final weights, less its first, are linear equations in all training rows' errors."""
    for name, bottom in context.shapes.bottoms.items():
        needed = LEAST_ROWS_PER_UNIT * (bottom.inputs + 1)
        if (
            name != context.net.name
            and bottom.layers
            and rows < needed
            and not context.terms.allow_small_batches
        ):
            raise InputError(
                f'{rows} training rows are too few for P3: from its final weights, "{name}" could work out '
                f"single rows. Its {bottom.inputs} inputs need {needed} rows. Use level P4, which opens no "
                "weights; give it fewer columns; or accept the risk with allow_small_batches = true."
            )


def own_layers(context: LevelContext) -> list[nn.Module]:
    """This party's layers that run on shares: its bottom above the frozen encoder, then its head."""
    return split_frozen(context.model.bottom)[1] + list(flatten(context.model.head))


def _check_layers(layers: Sequence[nn.Module], what: str, level: str, remedy: str) -> None:
    seen: set[int] = set()
    for layer in layers:
        name = type(layer).__name__
        if type(layer) not in _SUPPORTED:
            problem = f"has a {name} layer. It runs Linear, {', '.join(ACTIVATIONS)} and Sequential"
        elif type(layer) is not nn.LazyLinear and (layer._forward_hooks or layer._forward_pre_hooks):
            problem = f"has a hook on a {name} layer"
        elif any(id(parameter) in seen for parameter in layer.parameters()):
            problem = "uses one weight in two layers"
        elif [parameter.requires_grad for parameter in layer.parameters()] == [False, True]:
            problem = "trains the bias of a frozen matrix"
        else:
            seen.update(map(id, layer.parameters()))
            continue
        raise InputError(
            f"{what} cannot run on shares at {level}: it {problem}. Change it (any frozen module may stand "
            f"at the start of a bottom), or use level {remedy}."
        )
