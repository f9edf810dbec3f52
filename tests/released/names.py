"""The public Python names, each with its parameters, as lines such as `vfl.load(folder, *, party=...)`."""

import ast
import importlib
import inspect
import re
from pathlib import Path

LISTING = Path(__file__).parent / "names.txt"
PACKAGES = ("vfl", "psi", "parties")
# Those that had an __all__. They are named, since a package that has moved is not found by walking folders.
WITH_ALL = [
    *("vfl", "vfl.audit", "vfl.compression", "vfl.defenses", "vfl.horizontal", "vfl.levels"),
    *("vfl.levels.shares", "vfl.methods", "vfl.trees", "psi", "parties.crypto.paillier", "parties.data"),
    *("parties.net", "parties.ot", "parties.runners"),
]

# What the manual names or hands to the reader, beside each package's __all__.
IN_THE_MANUAL = [
    "parties.crypto.packing.Slots",
    "parties.crypto.randomness.Stream",
    "parties.net.encrypted",
    "parties.net.view.View",
    "parties.workers.Workers",
    "vfl.__version__",
    "vfl.audit.family.FAMILIES",
    "vfl.bench.levels.bundled",
    "vfl.bench.levels.compare",
    "vfl.bench.value.appraise",
    "vfl.estimators.MODELS",
    "vfl.horizontal.optimizers.SERVER_OPTIMIZERS",
    "vfl.horizontal.robust.RULES",
    "vfl.horizontal.simulation.Simulation",
    "vfl.levels.protocols",
    "vfl.levels.role.LevelProtocol",
    "vfl.levels.schedules.SCHEDULES",
    "vfl.mpc.session.Session",
    "vfl.plan.disclosure.Disclosure",
    "vfl.plan.events.Epoch",
    "vfl.plan.events.Notice",
    "vfl.plan.events.Progress",
    "vfl.store.folder.Part",
    "vfl.training.family.Family",
    "vfl.training.method.Method",
]


def listing():
    """Every public name of the code at hand."""
    paths = list(IN_THE_MANUAL)
    for package in WITH_ALL:
        paths += [f"{package}.{name}" for name in importlib.import_module(package).__all__]
    return {path + name: text for path in sorted(set(paths)) for name, text in describe(path).items()}


def describe(path):
    """The parameters of a name and of its members, by what follows the name: "", ".member" or "[key]"."""
    found = _resolve(path)
    lines = {"": _parameters(found)}
    if isinstance(found, dict):
        lines |= {f"[{key}]": _parameters(value) for key, value in found.items()}
    elif inspect.isclass(found) and _is_ours(found):
        lines |= {f".{name}": _parameters(getattr(found, name, None)) for name in sorted(_members(found))}
    return lines


def _resolve(path):
    module, name = path.rsplit(".", 1)
    home = importlib.import_module(module)
    return getattr(home, name) if hasattr(home, name) else importlib.import_module(path)


def _is_ours(thing):
    return thing.__module__.split(".")[0] in PACKAGES


def _members(kind):
    """Methods, properties, fields, and the attributes that methods assign. Operators count."""
    names = set()
    for base in filter(_is_ours, kind.__mro__):
        names |= {name for name in vars(base) if not name.startswith("_")} | set(
            inspect.get_annotations(base)
        )
        for node in ast.walk(ast.parse(inspect.getsource(base))):
            if isinstance(node, ast.FunctionDef) and node.name in vars(base):
                names.add(node.name)
            elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                names |= {node.attr} if ast.unparse(node.value) == "self" else set()
    return {name for name in names if re.fullmatch(r"[^_].*|__(?!init|post_init|repr|.etstate).*__", name)}


def _parameters(thing):
    if not ((inspect.isclass(thing) or inspect.isroutine(thing)) and _is_ours(thing)):
        return ""
    try:
        parameters = inspect.signature(thing).parameters.values()
    except ValueError:  # an exception with its built-in constructor
        return ""
    bare = [
        p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else ...) for p in parameters
    ]
    return str(inspect.Signature(bare)).replace("Ellipsis", "...")


def stored():
    return dict(re.fullmatch(r"([^(]+)(.*)", line).groups() for line in LISTING.read_text().splitlines())


def breaks(before, now):
    """Why a call that fitted the parameters `before` may not fit them `now`."""
    if not (before and now):
        return ["it cannot be called any more"] if before else []
    old, new = (inspect.signature(eval(f"lambda {text[1:-1]}: 0")).parameters for text in (before, now))
    found = []
    for place, (name, was) in enumerate(old.items()):
        if was.kind in (was.VAR_POSITIONAL, was.VAR_KEYWORD):
            found += [f"*{name} is gone"] * all(p.kind != was.kind for p in new.values())
        elif name not in new:
            found.append(f"{name} is gone")
        elif new[name].kind not in (was.kind, was.POSITIONAL_OR_KEYWORD):
            found.append(f"{name} is now {new[name].kind.description}")
        elif was.kind != was.KEYWORD_ONLY and list(new).index(name) != place:
            found.append(f"{name} has moved")
    for name, p in new.items():
        if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            found += [f"{name} is now required"] * (name not in old or old[name].default is not p.empty)
    return found
