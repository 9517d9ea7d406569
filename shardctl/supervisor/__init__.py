"""Run another program, so that nothing of it outlives this process."""
