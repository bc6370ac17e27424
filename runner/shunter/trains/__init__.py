"""What is worked out about a train when it is registered: its options, its parameters and its hooks."""
