"""What a journal proves."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Result:
    violations: list[str] = field(default_factory=list)
    counts: Counter = field(default_factory=Counter)


def check(entries):
    result = Result()
    running, last, children, deleted, dead = {}, {}, {}, set(), set()
    for entry in entries:
        name = entry.get("name")
        if entry["pid"] in dead:
            continue
        match entry["what"]:
            case "start":
                result.counts[f"{entry['hook']} hooks"] += 1
                for other in running.setdefault(name, []):
                    result.violations.append(f"overlap on {name}: {_who(entry)} started during {_who(other)}")
                if entry["hook"] == "finalize" and name not in deleted:
                    result.violations.append(f"finalize on the living {name}: {_who(entry)}")
                result.counts["changes of owner"] += last.setdefault(name, _owner(entry)) != _owner(entry)
                last[name] = _owner(entry)
                running[name].append(entry)
            case "end":
                running[name].remove(entry | {"what": "start"})
            case "child":
                if children.setdefault(name, entry["uid"]) != entry["uid"]:
                    result.violations.append(f"child of {name} recreated")
                    children[name] = entry["uid"]
            case "kill":
                dead.add(entry["victim"])
                running = {name: [each for each in hooks if each["pid"] not in dead] for name, hooks in running.items()}
            case "delete":
                deleted.add(name)
            case "relabel":
                result.counts["relabels"] += 1
                result.counts["relabels during a hook"] += bool(running.get(name))
            case "fault":
                result.counts[f"fault: {entry['fault']}"] += 1
    return result


def _owner(entry):
    return entry["partition"], entry["pid"]


def _who(entry):
    return f"{entry['hook']} by {entry['partition']} (pid {entry['pid']})"
