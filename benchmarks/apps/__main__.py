"""`python -m benchmarks.apps MODULE:FUNCTION KEYWORDS_JSON` awaits the function and prints what it returns."""

import json
import pkgutil
import sys

import uvloop

from benchmarks.apps.memory import peak_megabytes

result = uvloop.run(pkgutil.resolve_name(sys.argv[1])(**json.loads(sys.argv[2])))
print(json.dumps({"result": result, "megabytes": peak_megabytes("self")}))
