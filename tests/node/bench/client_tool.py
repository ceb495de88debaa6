"""A user's own bench tool: `client_tool.py URL OUT [STATUS [stream]]`. Like many, it shrugs off failed requests."""

import contextlib
import http.client
import json
import os
import sys
from pathlib import Path

url, out, status, stream = [*sys.argv[1:], "0", ""][:4]
connection = http.client.HTTPConnection(url.removeprefix("http://"))
headers = {"Authorization": f"Bearer {os.environ.get('OPENAI_API_KEY')}"}
for number in range(3):
    body = {"prompt": f"question {number}", "max_tokens": 4, "ignore_eos": True, "stream": stream == "stream"}
    with contextlib.suppress(OSError, http.client.HTTPException):
        connection.request("POST", "/v1/completions", json.dumps(body), headers)
        connection.getresponse().read()
Path(out, "result.json").write_text("a draft that is longer than the result will be" * 9)
Path(out, "result.json").write_text('{"scores": {"exact": 0.75, "name": "x", "bad": NaN}, "completed": 99}')
print("the tool has finished")
sys.exit(int(status))
