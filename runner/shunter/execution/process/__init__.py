"""`executor="process"`: a pool of warm processes, each running one train at a time."""
