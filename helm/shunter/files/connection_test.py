"""What `helm test` runs: the API is ready behind its Service, and turns away a caller that has no key."""

import sys

import httpx

with httpx.Client(base_url=sys.argv[1], transport=httpx.HTTPTransport(retries=5)) as api:
    for path, expected in {"/readyz": 200, "/v1/trains": 401}.items():
        status = api.get(path).status_code
        print(f"GET {path}: {status}")
        if status != expected:
            sys.exit(f"Expected {expected}.")
