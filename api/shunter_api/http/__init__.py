"""What every request passes through, and the routes that take a train's input."""
