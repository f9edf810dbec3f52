"""The end of a linear model's training: standard errors, and the coefficients that a partner shares.

The covariance of the coefficients is the inverse of XᵀWX, where W has each training row's weight times the
loss's curvature there. `vfl.statistics.gram` works out its diagonal on shares.

Assumes:  what `vfl.statistics.pair` does.
Reveals:  whether each party agrees, and its number of coefficients. If all agree: the training rows'
          predictions to the active party; one scale to all; to each party the variances of its own
          coefficients. To the active party, whatever a passive one lists under `share`.
"""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field
from torch import nn

from parties.net import ACTIVE, PASSIVE, Array, Json, Message, Roster
from vfl.networks import learner
from vfl.networks.coefficients import Design, affine_map, is_affine
from vfl.networks.modules.layers import split_frozen
from vfl.networks.stages import Trained
from vfl.objectives.losses import Floats, rates
from vfl.plan.disclosure import EVERYONE, Fact, active_learns, limits
from vfl.plan.events import Progress
from vfl.plan.level import built_in_levels
from vfl.plan.losses import Poisson, Tweedie
from vfl.plan.options import to_json
from vfl.plan.shapes import ModelShapes
from vfl.plan.terms import AdditiveTerms, NetworkTerms
from vfl.runtime.sharing import shared_name
from vfl.statistics.gram import ITERATES, MAX_COLUMNS, Gram
from vfl.statistics.pair import Pair, trust

USUAL_COLUMNS = 32  # of all parties, up to which a penalised model gets standard errors unasked


@dataclass(frozen=True)
class Coefficient:
    feature: str
    values: list[float]  # one for each output
    std_error: float | None


@dataclass(frozen=True)
class Coefficients:
    """One party's, in the standardised units of the label."""

    rows: list[Coefficient]
    constants: list[float]  # its part of the intercept


_Count = Annotated[int, Field(ge=0, le=16 * MAX_COLUMNS)]
AGREES = Message("agrees_to_errors", ACTIVE | PASSIVE, ACTIVE | PASSIVE, Json(dict[str, _Count]))
SCALE = Message("error_scale", ACTIVE, PASSIVE, Array(np.float64))
SHARED: Message[list[Coefficients]] = Message(
    "shared_coefficients", PASSIVE, ACTIVE, Json(list[Coefficients], 1 << 26)
)


def applies(terms: NetworkTerms, shapes: ModelShapes) -> bool:
    level, is_linear = terms.level, all(bottom.is_linear for bottom in shapes.bottoms.values())
    is_open = level.name in built_in_levels() and not level.keeps_weights_shared
    return isinstance(terms, AdditiveTerms) and is_linear and is_open


def wants_errors(terms: NetworkTerms, shapes: ModelShapes) -> bool:
    """Above plain P2, and where traffic is being saved, they must be asked for."""
    columns, asked = (
        sum(bottom.inputs for bottom in shapes.bottoms.values()),
        getattr(terms, "standard_errors", False),
    )
    if not applies(terms, shapes) or shapes.outputs > 1 or columns > MAX_COLUMNS or terms.align.top_k > 1:
        return False
    if shapes.task in ("survival", "multilabel") or not isinstance(terms.loss, Poisson | Tweedie | None):
        return False  # the inverse of XᵀWX is the covariance only under a likelihood of independent rows
    is_plain = terms.level.shows_embeddings and not terms.level.exchange_options
    selects_rows = any(getattr(method, "kind", "") == "select_samples" for method in terms.methods)
    is_usual = terms.converges or (columns <= USUAL_COLUMNS and not selects_rows)
    return is_plain and is_usual if asked is None else bool(asked)


def conclude(stage: Trained) -> dict[str, object]:
    """Further keys of this party's stored model."""
    net, terms, shapes, bottom = stage.net, stage.terms, stage.context.shapes, stage.context.model.bottom
    if stage.session.spec.is_trial or not applies(terms, shapes):
        return {}
    preprocessor, party = stage.preprocessor, stage.session.spec.party
    has_columns = not (preprocessor.block or preprocessor.untouched)
    has_terms = is_affine(bottom) and has_columns and stage.data.x.shape[1:] == preprocessor.shape
    design = Design.of(preprocessor) if has_terms else None
    asked, is_doubtful = (
        getattr(terms, "standard_errors", None),
        stage.rows.common.has_repeats or terms.class_weight is not None,
    )
    agrees = wants_errors(terms, shapes) and not party.defenses and (asked or not is_doubtful)
    counts = _agree(stage, {net.name: len(design.terms)} if design and agrees else {})
    errors = _standard_errors(stage, design, counts) if design and counts else None
    if asked and errors is None:
        stage.session.warn([f"There are no standard errors. {REQUIREMENTS}"])
    elif errors and is_doubtful:
        stage.session.warn(
            [
                "The standard errors take rows as independent and class weights as counts of rows, "
                "and so are too small."
            ]
        )
    stored: dict[str, object] = {} if errors is None else {"std_errors": errors}
    if net.is_active:
        shared = {peer.peer: to_json(found[0]) for peer in net.passives if (found := peer.recv(SHARED))}
        return stored | ({"shared_coefficients": shared} if shared else {})
    shares = "coefficients" in party.spec.share
    net.active.send(
        SHARED, [_as_shared(design, bottom, errors, party.spec.share)] if design and shares else []
    )
    return stored


REQUIREMENTS = (
    f"They need one output, {MAX_COLUMNS} features at most, linear bottoms, no defenses, and the usual "
    "loss, poisson or tweedie. Every party must "
    "also set standard_errors = true above plain P2, with a schedule, compression or select_samples, "
    "with class "
    f"weights or repeated IDs, and for a penalised model of over {USUAL_COLUMNS} features."
)


def coefficients_of(design: Design, bottom: nn.Module, errors: list[float | None] | None) -> Coefficients:
    matrix, biases = affine_map(bottom, len(design.origin))
    each = zip(
        design.terms, (design.changes @ matrix).tolist(), errors or [None] * len(design.terms), strict=True
    )
    rows = [Coefficient(term.name, values, error) for term, values, error in each]
    return Coefficients(rows, (biases + design.origin @ matrix).tolist())


def _as_shared(
    design: Design, bottom: nn.Module, errors: list[float | None] | None, share: list[str]
) -> Coefficients:
    own, columns, rows = coefficients_of(design, bottom, errors), [term.column for term in design.terms], []
    for place, (term, row) in enumerate(zip(design.terms, own.rows, strict=True)):
        name = shared_name(term.column, list(dict.fromkeys(columns)).index(term.column), share)
        if "names" in share and ("statistics" in share or not term.has_numbers):
            name = term.name
        elif term.name != term.column:
            name += f", term {columns[: place + 1].count(term.column)}"
        rows.append(Coefficient(name, row.values, row.std_error))
    return Coefficients(rows, own.constants)


def _agree(stage: Trained, own: dict[str, int]) -> dict[str, int]:
    """Each party's number of terms, if every party wants standard errors."""
    net = stage.net
    if not net.is_active:
        net.active.send(AGREES, own)
        counts = net.active.recv(AGREES)
        if counts and (not own or tuple(counts) != net.roster.holders or counts[net.name] != own[net.name]):
            raise net.active.broke_protocol("it asked for standard errors that this party did not agree to")
        return counts
    offers = {peer.peer: peer.recv(AGREES).get(peer.peer) for peer in net.passives}
    counts = own | {name: count for name, count in offers.items() if count is not None}
    counts = counts if len(counts) == len(net.roster.holders) else {}
    net.broadcast(AGREES, counts)
    return counts


def _standard_errors(stage: Trained, design: Design, counts: dict[str, int]) -> list[float | None]:
    net, data, shapes = stage.net, stage.data, stage.context.shapes
    net.notify(Progress("Working out standard errors"))
    stage.session.facts += disclose_errors(stage.terms, net.roster)
    scores = learner.predict(stage.role, stage.loss, data.x)
    encoder, weights = split_frozen(stage.context.model.bottom)[0], np.ones(len(data.x))
    matrix = affine_map(encoder, len(design.origin))[0]
    x = (data.x - data.x.mean(axis=0, dtype=np.float64)) @ matrix
    # A term's change of the trained layer's inputs picks its coefficient from that layer's weights.
    contrasts, widths = design.changes @ matrix, {name: part.inputs for name, part in shapes.bottoms.items()}
    widths[net.roster.active] += 1
    if net.is_active:
        assert scores is not None
        weights, scale = _curvature(stage, scores, sum(counts.values()) + 1)
        x, contrasts = np.column_stack([x, np.ones(len(x))]), np.pad(contrasts, ((0, 0), (0, 1)))
        net.broadcast(SCALE, np.array(scale))
    else:
        scale = float(net.active.recv(SCALE))
    variances = Gram.of(Pair(net, stage.session.workers), x, widths, weights).variances(contrasts, counts)
    return [
        math.sqrt(abs(scale) * variance) if variance < math.inf else None for variance in variances.tolist()
    ]


def _curvature(stage: Trained, scores: Floats, coefficients: int) -> tuple[Floats, float]:
    """Each row's W over a power of two that none exceeds, and the factor that makes up for that."""
    assert stage.data.y is not None
    given, rows = stage.rows.weights, len(scores)
    weights, dispersion = stage.loss_weights * (1 if given is None else given.mean()), 1.0
    freedom = max(1, int(np.count_nonzero(weights)) - coefficients)
    if stage.loss.classes:
        weights = weights * scores[:, 0] * scores[:, 1]
    elif isinstance(stage.loss, rates.Tweedie):
        assert stage.data.target is not None and stage.data.target.unit is not None
        (value, usual), power = stage.data.y.numpy().T, stage.loss.power
        mean = scores[:, 0] * usual
        # Poisson's variance is its mean. Any other has a factor, which Pearson's residuals estimate.
        pearson = float(weights @ ((value - mean) ** 2 / mean**power)) / freedom
        dispersion = 1 / stage.data.target.unit if isinstance(stage.terms.loss, Poisson) else pearson
        weights = weights * mean ** (2 - power)
    else:
        dispersion = float(weights @ (scores[:, 0] - stage.data.y.numpy()) ** 2) / freedom
    ceiling = 2.0 ** math.ceil(math.log2(max(float(weights.max()), 1e-300)))
    return weights / ceiling, float(f"{dispersion / (ceiling * rows):.4g}")


def disclose(terms: NetworkTerms, roster: Roster) -> list[Fact]:
    if not isinstance(terms, AdditiveTerms) or terms.level.keeps_weights_shared:
        return []
    return active_learns(
        roster, 'The coefficients of any passive party that lists "coefficients" under share.'
    )


def disclose_errors(terms: NetworkTerms, roster: Roster) -> list[Fact]:
    return [
        Fact(
            EVERYONE,
            "The standard error of each of its own coefficients, from which it can tell how well the others' "
            "columns predict its own; each party's number of coefficients; and one scale, which tells the "
            "heaviest row's curvature within a factor of two, and in regression the share of the labels' "
            "variance that the model leaves, or for a rate how large the labels are. "
            "standard_errors = false at any party closes that.",
        ),
        *active_learns(roster, "For the standard errors, the prediction of every training row."),
        *limits(ITERATES, *trust(roster)),
    ]
