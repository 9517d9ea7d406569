"""Each command's result as lines of text."""
