"""Code that runs inside the measured processes."""
