"""What is wrong: the type of a problem, where an instance keeps and publishes its own, and how others read them."""
