"""Adapt the settings that name a namespace to a pod that runs in a team's namespace, and not in the vendor's."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

from shardctl.commands.importing.settings import Setting, own_namespace_variables, settings_of
from shardctl.commands.importing.values import Values
from shardctl.model.objects import Json

_NAME = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_FILTER = re.compile(r".*watch(ed)?namespaces?|namespaces")
_ELECTION = re.compile(r".*(leader|election|lease|lock)\w*namespace")
_OWN = re.compile(r"(.*(operator|pod|controller|manager|system)|my|own)?namespace")


@dataclass
class Namespaces:
    watched: list[str] = field(default_factory=list)  # the vendor's own filter. Empty if it watches every namespace
    read: list[str] = field(default_factory=list)
    unsettled: set[str] = field(default_factory=set)  # the values that a warning may have the user change
    warnings: list[str] = field(default_factory=list)


def adapt_namespaces(team: Json, home: str, known: Collection[str], values: Values) -> Namespaces:
    """Change `team`, the values under `gateway`. `home` is the vendor's namespace, and one of `known`."""
    result, own = Namespaces(), [f"$({name})" for name in own_namespace_variables(team)]
    settings = settings_of(team)
    in_flags = " ".join(each.value for each in settings if each.is_flag)
    overridden = {each.key for each in settings if each.path != "gateway.configMaps"}
    for setting in reversed(settings):
        resolved = setting.value
        for variable in own:
            resolved = resolved.replace(variable, home)
        is_own, names = resolved != setting.value, _names(setting, resolved, known)
        if not names or (setting.path == "gateway.configMaps" and setting.key in overridden):
            continue
        if _FILTER.fullmatch(setting.key):
            result.watched = list(dict.fromkeys([*names, *result.watched]))
            setting.change(None)
            values.explain(setting.path, f"The vendor's filter {setting.name} is off, because the gateway filters.")
        elif _ELECTION.fullmatch(setting.key):
            if setting.is_flag and own and not is_own:
                setting.change(own[0])
                values.explain(setting.path, f"{setting.name} is the pod's own namespace, where it may write Events.")
        elif is_own and (not setting.is_flag or _OWN.fullmatch(setting.key)):
            if setting.is_flag or setting.value not in in_flags:
                result.unsettled.add(setting.path)
                result.warnings.append(
                    f"{setting.name} is the pod's own namespace, so each team's operator keeps its own state. If it "
                    f"only reads there, and needs objects in {home} such as a licence, set it to {home} in "
                    f"{setting.path} in operator.yaml, and add {home} to readNamespaces."
                )
        elif (
            names == [home]
            and setting.is_flag
            and setting.key.endswith("namespace")
            and not _OWN.fullmatch(setting.key)
        ):
            setting.change(resolved)
            result.read = [home]
            values.explain(setting.path, f"{setting.name} stays {home}, as it seems to say where shared objects are.")
            values.explain("readNamespaces", f"{setting.name} names this namespace.")
            result.warnings.append(
                f"{setting.name} names {home}, so readNamespaces lets every team's operator read there what "
                "rbac.rules lets it read, including any Secrets. If teams use nothing there, empty readNamespaces in "
                "operator.yaml."
            )
        else:
            result.unsettled.add(setting.path)
            result.warnings.append(
                f"{setting.name} names the namespace {', '.join(names)}, where a team's operator cannot write or list. "
                f"If the operator writes there, remove the setting from {setting.path} in operator.yaml. The catch-all "
                "keeps it. If it only reads there, add the namespace to readNamespaces."
            )
    result.warnings.reverse()
    return result


def _names(setting: Setting, value: str, known: Collection[str]) -> list[str]:
    """The namespaces that a setting names, as a list of them or as namespace/name."""
    if setting.key.endswith(("namespace", "namespaces")):
        words = [word.strip(" \"'") for word in value.strip("[]").split(",")]
        return [word for word in words if _NAME.fullmatch(word) and word not in ("true", "false", "null")]
    namespace, slash, name = value.partition("/")
    is_object = slash and re.fullmatch(r"[-a-z0-9.]+", name) and not re.search("image|repo|registry", setting.key)
    return [namespace] if namespace in known and (is_object or value == "kube-system") else []
