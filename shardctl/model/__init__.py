"""Selectors, scopes, Shards and the decisions made from them. Pure: no I/O and no clock."""
