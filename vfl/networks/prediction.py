"""A trained network as JSON and tensors, and back again for prediction."""

from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from parties.crypto.randomness import Stream
from parties.data import Preprocessor, Table, TableSpec
from parties.errors import InputError
from parties.net import Network
from parties.workers import Workers
from vfl.defenses import resolve
from vfl.defenses.chain import DefenseChain
from vfl.networks import explaining, learner
from vfl.networks.modules.building import build_module, clone
from vfl.networks.modules.feeding import Features, as_batch, run
from vfl.networks.modules.layers import describe, flatten, rebuild, split_frozen
from vfl.networks.modules.model import Arrays, Model, load_weights, weights_of
from vfl.networks.placing import place
from vfl.networks.protocols.shares.prediction import SharedPredictor, SharedRows
from vfl.networks.protocols.visible import head_inputs
from vfl.networks.role import LevelContext, protocol_of
from vfl.networks.stages import Trained
from vfl.objectives.losses import Scores
from vfl.plan.options import to_json
from vfl.plan.shapes import ModelShapes
from vfl.plan.terms import DEVICE, Modules, NetworkTerms
from vfl.runtime.family import LocalModel
from vfl.runtime.rowset import Indices, RowSet, prepared_features
from vfl.runtime.sharing import Explanation
from vfl.runtime.snapshot import Octets
from vfl.store import schemas
from vfl.store.folders import PartyModel

_LOCAL = "alone."


def stored_form(stage: Trained) -> tuple[dict[str, object], Arrays]:
    """`bottom` or `head` is null where only its owner's code can build it."""
    weights = stage.role.weights()
    model = {
        "shapes": schemas.write_shapes(stage.context.shapes),
        "encoder": describe(nn.Sequential(*stage.encoder)),
        "bottom": describe(stage.context.model.bottom),
        "head": describe(stage.context.model.head),
        "defenses": to_json(stage.defense_chain.defenses),
        "alone": None if stage.local_model is None else describe(stage.local_model),
    }
    if stage.is_stock:
        model["is_stock"] = True
    if stage.local_target:
        model["alone_target"] = stage.local_target.to_json()
    if stage.local_model is not None and model["alone"] is not None:
        own = weights_of(nn.Sequential(*flatten(stage.local_model)))
        weights = weights | {_LOCAL + name: array for name, array in own.items()}
    return model, weights


def joint_weights(part: PartyModel) -> Arrays:
    return {name: array for name, array in part.tensors.items() if not name.startswith(_LOCAL)}


def stored_model(terms: NetworkTerms, part: PartyModel, modules: Modules) -> tuple[Model, ModelShapes]:
    """The part's modules in evaluation mode, with no weights loaded."""
    shapes, preprocessor = (
        schemas.read_shapes(part.model["shapes"]),
        Preprocessor.from_json(part.preprocessor),
    )
    if part.model["bottom"] is not None:
        bottom = rebuild(part.model["bottom"])
    elif preprocessor.untouched:  # its lazy layers take their sizes from the weights, unless those are shares
        encoder, layers = split_frozen(clone(_given(modules, part.name)))
        if terms.level.encrypts_gradients and len(layers) != len(shapes.bottoms[part.name].layers):
            raise InputError(
                f'The module for "{part.name}" has other frozen layers than in training. Freeze the same.'
            )
        if terms.level.on_shares:
            layers = list(_built(nn.Sequential(*layers), part.name, shapes.bottoms[part.name].inputs))
        bottom = nn.Sequential(*rebuild(part.model["encoder"]), *encoder, *layers)
    else:
        encoder = rebuild(part.model["encoder"]).eval()
        shape = run(encoder, torch.zeros(2, *preprocessor.shape)).shape[1:]
        bottom = nn.Sequential(*encoder, *_built(_given(modules, part.name), part.name, *shape))
    if part.model["head"] is not None:
        head = rebuild(part.model["head"])
    else:
        head = _built(_given(modules, "head"), "head", head_inputs(terms, shapes.bottoms))
    return Model(bottom, head, additive=terms.additive).eval(), shapes


def _given(modules: Modules, key: str) -> nn.Module:
    if not isinstance(module := modules.get(key), nn.Module):
        raise InputError(
            f'This model was trained with your own module for "{key}", and a folder holds no code. '
            f'Load it in Python with vfl.load(folder, modules={{"{key}": module}}).'
        )
    return module


def _built(module: nn.Module, key: str, *shape: int) -> nn.Sequential:
    return build_module(module, torch.zeros(2, *shape).float(), 0, Stream(), f'The module for "{key}"')


class NetworkScorer:
    def __init__(
        self,
        net: Network,
        workers: Workers,
        terms: NetworkTerms,
        part: PartyModel,
        modules: Modules,
    ) -> None:
        self._model, shapes = stored_model(terms, part, modules)
        place(self._model, modules.get(DEVICE), net.name, terms.level, net.is_active)
        self._preprocessor = Preprocessor.from_json(part.preprocessor)
        self._loss = shapes.loss
        # Only a passive party's defences act in prediction, so the active one needs none of their classes.
        defense_chain = DefenseChain([] if net.is_active else resolve(part.model["defenses"]))
        self._context = context = LevelContext(
            net, workers, terms, shapes, self._model, self._loss, defense_chain
        )
        self._predictor = protocol_of(terms.level).predictor(context, joint_weights(part))

    def prepare(self, table: Table, rows: RowSet) -> Features:
        self._model.candidates = rows.has_candidates
        return rows.features(self._preprocessor, table, np.arange(len(rows)))

    def score(self, x: Features) -> Scores | None:
        return learner.predict(self._predictor, self._loss, x)

    @property
    def row_bytes(self) -> int:
        return 4 * self._context.shapes.bottoms[self._context.net.roster.passives[0]].inputs

    def as_bytes(self, x: Features) -> Octets:
        return cast(SharedPredictor, self._predictor).narrowed(x).view(np.uint8)

    def score_masked(self, x: Features, half: Octets) -> Scores | None:
        """A carry is one last place of twenty bits, as any rounding is."""
        net, words = self._context.net, half.view(np.uint32)
        shares = {net.roster.passives[0]: -words if net.is_active else words}
        outputs = self._predictor.predict(
            cast(Features, SharedRows(shares, None if x is None else as_batch(x)))
        )
        return None if outputs is None else self._loss.scores(outputs)

    def check_explains(self, spec: TableSpec) -> None:
        if self._preprocessor.untouched:
            raise InputError(
                "Explanations measure from an average row, "
                f'and under preprocess=False "{self._context.net.name}" '
                "has none. Use predict."
            )
        explaining.check(self._context, self._predictor, spec)

    def explain(self, x: NDArray[np.float32], spec: TableSpec) -> Explanation | None:
        return explaining.Explainer(self._context, self._predictor, self._preprocessor, spec).explain(x)

    def close(self) -> None:
        self._predictor.close()


def local_model(part: PartyModel) -> LocalModel | None:
    if part.model["alone"] is None:
        return None
    module = rebuild(part.model["alone"]).eval().requires_grad_(False)
    load_weights(module, {k.removeprefix(_LOCAL): v for k, v in part.tensors.items() if k.startswith(_LOCAL)})
    preprocessor = Preprocessor.from_json(part.preprocessor)
    loss = schemas.read_shapes(part.model["shapes"]).loss

    def score(table: Table, rows: Indices) -> Scores:
        chunks = np.array_split(rows, len(rows) // learner.PREDICTION_ROWS + 1)
        outputs = [run(module, as_batch(prepared_features(preprocessor, table, chunk))) for chunk in chunks]
        return loss.scores(torch.cat(outputs))

    return score
