"""The journal: one file that every process appends to, so its entries are in the order in which things happened."""

import json
import os
from pathlib import Path


class Journal:
    def __init__(self, path):
        self.path = path
        Path(path).touch()

    def record(self, what, **details):
        line = json.dumps({"what": what, "pid": os.getpid(), **details}) + "\n"
        with open(self.path, "ab", buffering=0) as file:
            file.write(line.encode())

    def position(self):
        """A number that rises with every entry."""
        return os.stat(self.path).st_size

    def read(self):
        with open(self.path) as file:
            return [json.loads(line) for line in file if line.endswith("\n")]
