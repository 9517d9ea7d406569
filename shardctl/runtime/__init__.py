"""One instance of an operator."""
