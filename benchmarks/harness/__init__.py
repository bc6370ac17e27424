"""What a row is measured with: environment, databases, processes, load and reports."""
