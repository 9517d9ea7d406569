"""Load the operator that a TARGET names."""

import importlib
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType

from shardctl.model.errors import BadInput
from shardctl.sdk.operator import Operator, check_complete


def load_operator(target: str, name: str | None, *, inject_owner_ref: bool = True, complete: bool = True) -> Operator:
    """`name` is the value of --operator. It picks one of a module's operators, or names that of a watches.yaml."""
    if is_watches_file(target):
        if name is None:
            raise BadInput(f"{target.strip()} does not say what its operator is called. Give --operator NAME.")
        from shardctl.drivers.assembly import operator_from_file

        return operator_from_file(Path(target.strip()), name, inject_owner_ref=inject_owner_ref)
    if not inject_owner_ref:
        raise BadInput("--inject-owner-ref=false is for the roles and playbooks of a watches.yaml. Leave it out.")
    location, _, attribute = target.strip().partition(":")
    module = _import(location)
    if attribute:
        if not isinstance(getattr(module, attribute, None), Operator):
            raise BadInput(f"{location} has no Operator called {attribute}. Name the variable that holds it.")
        found = [getattr(module, attribute)]
    else:
        found = list(dict.fromkeys(value for value in vars(module).values() if isinstance(value, Operator)))
    if not found:
        raise BadInput(f'{location} has no Operator. Add one at its top level: operator = Operator("name").')
    chosen: list[Operator] = [operator for operator in found if name in (None, operator.name)]
    if len(chosen) != 1:
        names = ", ".join(operator.name for operator in found)
        lacking = f" and none named {name}" if name and not chosen else ""
        raise BadInput(
            f"{location} has these operators: {names}{lacking}. Pick one with --operator or {location}:VARIABLE."
        )
    if complete:  # `shardctl crd` works before the hooks are written
        check_complete(chosen[0])
    return chosen[0]


def is_watches_file(target: str) -> bool:
    return target.strip().lower().endswith((".yaml", ".yml"))


def _import(location: str) -> ModuleType:
    path = Path(location)
    is_file = path.suffix == ".py" or "/" in location or not location
    if is_file and (path.suffix != ".py" or not path.is_file()):
        raise BadInput(f"There is no Python file at '{location}'. TARGET is file.py, module:attribute or watches.yaml.")
    # Last on the path, so that a file called operator.py does not hide the standard library's.
    sys.path.append(str(path.resolve().parent if is_file else Path.cwd()))
    try:
        return _run_file(path) if is_file else importlib.import_module(location)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and not is_file and f"{location}.".startswith(f"{error.name}."):
            raise BadInput(
                f"There is no module {location}. TARGET is file.py, module:attribute or watches.yaml."
            ) from None
        raise BadInput(f"Cannot load {location}{_where(error)}: {_what(error)}") from None


def _run_file(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location("__shardctl_target__", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _where(error: Exception) -> str:
    """The place in the user's own code where the error was raised."""
    ours = str(Path(__file__).parents[1])
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [each for each in frames if not each.filename.startswith((ours, "<")) and "importlib" not in each.filename]
    return f" ({Path(theirs[-1].filename).name}, line {theirs[-1].lineno})" if theirs else ""


def _what(error: Exception) -> str:
    return str(error) if isinstance(error, BadInput) else f"{type(error).__name__}: {error}. Fix it and run again."
