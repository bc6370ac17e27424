"""The routes that take no train input. They are ordinary FastAPI, behind the gateway."""
