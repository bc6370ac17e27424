"""Executing a train. Nothing here authorizes, limits or stores."""
