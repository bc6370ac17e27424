"""The OpenAPI documents: one that names no train, and one with the types of a caller's trains."""
