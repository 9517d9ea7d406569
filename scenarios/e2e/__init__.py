"""Both charts in real pods, under a steady stream of edits. CONTRIBUTING.md says how to run it."""
