"""The soak test: random relabels, edits and faults, and a checker of the journal that the hooks write."""
