"""Run another program so that none of its processes outlives this one."""
