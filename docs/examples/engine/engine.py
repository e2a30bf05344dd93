#!/usr/bin/env python3
"""An outside engine for a host started with --engine external.

It answers "files" with a tool's result, and echoes anything else.
Set BULKHEAD_URL, and BULKHEAD_TOKEN to a token with system:write.
"""
import json
import os
import time
import urllib.error
import urllib.request

URL = os.environ.get("BULKHEAD_URL", "http://127.0.0.1:8080").strip().rstrip("/")


def post(path: str, token: str, body: dict) -> dict:
    """Returns the reply, which is empty for 204 and has "error" for a refusal."""
    request = urllib.request.Request(URL + path, json.dumps(body).encode(), {"Authorization": "Bearer " + token})
    try:
        with urllib.request.urlopen(request) as response:
            return json.loads(response.read() or "{}")
    except urllib.error.HTTPError as refusal:
        return json.load(refusal)


def answer(run: dict) -> str:
    """A real engine gives run["system"], run["history"], run["input"] and run["tools"] to its model."""
    if run["input"].strip() != "files":
        return "You said: " + run["input"]
    reply = post(f"/api/v1/runs/{run['run_id']}/tools/list_files", run["token"], {})
    if "error" in reply:
        return reply["message"]
    return f"The workspace has {len(reply['result']['files'])} entries."


def main() -> None:
    while True:
        try:
            run = post("/api/v1/runs/claim", os.environ["BULKHEAD_TOKEN"].strip(), {"wait": 30})
            if "error" in run:
                raise OSError(run["message"])
            if run:
                post(f"/api/v1/runs/{run['run_id']}/finish", run["token"], {"status": "succeeded", "text": answer(run)})
        except OSError as failure:
            print("retrying in five seconds:", failure)
            time.sleep(5)


if __name__ == "__main__":
    main()
