"""Relabels, edits and faults at random, and a checker of the journal that the hooks keep."""
