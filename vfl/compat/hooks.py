"""Released methods, whose hooks assign to one mutable `Run`."""

from dataclasses import dataclass, replace
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any

# A run's attributes, and the fields of a stage that they stand for.
_FIELDS = {name: name for name in ("session", "terms", "rows", "seed", "bottom", "head", "plan")} | {
    "feed": "data",
    "guard": "defense_chain",
    "side": "context",
    "alone": "local_model",
    "alone_target": "local_target",
}

LOOP = SimpleNamespace(
    PREDICTION_ROWS=2048,
    validate=lambda role, feed: resolve_name("vfl.networks.learner:validate")(role, feed),
    predict=lambda predictor, objective, x: resolve_name("vfl.networks.learner:predict")(
        predictor, objective, x
    ),
)


@dataclass
class Feed:
    x: Any
    x_validation: Any
    target: Any = None
    y: Any = None
    y_validation: Any = None
    weights: Any = None
    validation_weights: Any = None

    def batch(self, plan: Any, index: int, progress: float = 0.0) -> Any:
        return resolve_name("vfl.networks.learner:TrainingData").batch(self, plan, index, progress)


class Run:
    """A mutable copy of the present stage. It lasts for a run, so it keeps whatever a hook leaves on it."""

    feed: Any

    def __init__(self) -> None:
        self.alone = self.alone_target = self._stage = None
        self.class_scale: Any = None
        self.details: dict[str, object] = {}

    def enter(self, stage: Any) -> None:
        for name, field in _FIELDS.items():
            if (value := getattr(stage, field, None)) is not getattr(self._stage, field, None):
                setattr(self, name, value)
        if type(self.feed).__module__ == "vfl.networks.learner":
            self.feed = Feed(**vars(self.feed))
        self.details.update({**stage.details, **self.details})
        self._stage, self.encoder = stage, list(stage.encoder)
        self.net, self.checkpoint = stage.net, stage.session.resumed
        self.goal = resolve_name("vfl.networks.assembly:Goal")(stage.loss.task, stage.loss.outputs)

    def stage(self) -> Any:
        """The stage that was entered, with all that has been assigned since."""
        stage: Any = self._stage
        changes = {field: vars(self).get(name) for name, field in _FIELDS.items() if hasattr(stage, field)}
        scale, self.class_scale = self.class_scale, None
        loss = stage.loss.weighted(None if scale is None else scale.double().numpy())
        self._stage = replace(stage, **changes, loss=loss, encoder=tuple(self.encoder), details=self.details)
        return self._stage

    def objective(self) -> Any:
        return resolve_name("vfl.compat.objective:Objective").of(self.stage().loss)

    def __getattr__(self, name: str) -> Any:
        if name not in ("stream", "build_bottom", "build_head", "tuning"):
            raise AttributeError(f"Run has no attribute {name!r}")
        return getattr(self.stage(), name)


class ReleasedMethod:
    """The released hooks, for programs that override or call them."""

    def prepare(self: Any, run: Run) -> None:
        run.enter(self.on_prepared(run.stage()))

    def wrap(self: Any, run: Run, role: Any) -> Any:
        run.enter(stage := self.on_built(replace(run.stage(), role=role)))
        return stage.role

    def conclude(self: Any, run: Run, role: Any) -> None:
        run.enter(self.on_trained(run.stage()))


class _ReleasedHooks:
    def __init__(self, method: Any, run: Run) -> None:
        self._method, self._run = method, run

    def on_prepared(self, stage: Any) -> Any:
        self._run.enter(stage)
        self._method.prepare(self._run)
        return self._run.stage()

    def on_built(self, stage: Any) -> Any:
        self._run.enter(stage)
        role = self._method.wrap(self._run, stage.role)
        return replace(self._run.stage(), role=role)

    def on_trained(self, stage: Any) -> Any:
        self._run.enter(stage)
        self._method.conclude(self._run, stage.role)
        return self._run.stage()


def hooks_of(methods: tuple[Any, ...]) -> list[Any]:
    """Each method itself, unless it overrides a released hook and none of today's."""
    run = Run()

    def has_released_hook(kind: type) -> bool:
        hooks = ("prepare", "wrap", "conclude")
        return any(getattr(kind, name) is not getattr(ReleasedMethod, name) for name in hooks)

    def has_own_hook(kind: type) -> bool:
        hooks = ("on_prepared", "on_built", "on_trained")
        return any(not getattr(kind, name).__module__.startswith("vfl.") for name in hooks)

    return [
        _ReleasedHooks(method, run)
        if has_released_hook(type(method)) and not has_own_hook(type(method))
        else method
        for method in methods
    ]
