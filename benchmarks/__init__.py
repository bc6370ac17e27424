"""Shunter beside its peers on one throwaway Postgres. Run `python -m benchmarks --help`."""
