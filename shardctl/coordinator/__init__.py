"""The leader-elected process that repairs and reports."""
