"""The main container of a dry run's Job. It prints the gateway's report, and exits with the gateway's status."""

import sys
import time
from pathlib import Path

folder, deadline = Path(sys.argv[1]), time.monotonic() + float(sys.argv[2])
status = folder / "status"
while not (status.exists() and status.read_text().strip()):
    if time.monotonic() > deadline:
        print("The gateway wrote no report. Its log, in the container shardctl, has the cause.")
        sys.exit(2)
    time.sleep(0.5)
sys.stdout.buffer.write((folder / "report").read_bytes())
sys.exit(int(status.read_text()))
