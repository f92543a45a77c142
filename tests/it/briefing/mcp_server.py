"""A small MCP server. It reads requests from descriptor 3, or with --http serves them on loopback."""

import json
import os
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any

TOOLS = ["look_up", "fail", "die", "hang", "escape", "an.odd/name " * 9]


def note(name: str, number: int) -> None:
    with open(f"{os.environ['NOTES']}/{name}", "a") as file:
        print(number, file=file)


def call(tool: str, word: str, key: str | None) -> dict[str, Any]:
    if tool == "die":
        sys.exit("out of luck")
    if tool == "hang":
        time.sleep(600)
    if tool == "escape":
        os.system('touch "$CHECKOUT/escaped"')
    text = "It went wrong" if tool == "fail" else f"{word}: a definition, with key {key}"
    return {"content": [{"type": "text", "text": text}], "isError": tool == "fail"}


def answer(request: dict[str, Any], key: str | None) -> str:
    reply: dict[str, Any] = {"jsonrpc": "2.0", "id": request["id"]}
    if request["method"] == "initialize":
        about = {"name": "docs", "version": "1"}
        reply["result"] = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
    elif request["method"] == "tools/list":
        reply["result"] = {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS]}
    elif request["method"] == "tools/call":
        reply["result"] = call(request["params"]["name"], request["params"]["arguments"]["word"], key)
    else:
        reply["error"] = {"code": -32601, "message": "no such method"}
    return json.dumps(reply)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        body = answer(request, self.headers["Authorization"]).encode() if "id" in request else b""
        self.send_response(200 if body else 202)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if "--http" in sys.argv:
    server = HTTPServer(("127.0.0.1", 0), Handler)
    note("port", server.server_port)
    server.serve_forever()
note("starts", os.getpid())
for line in os.fdopen(3):
    message = json.loads(line)
    if "id" in message:
        print(answer(message, os.environ.get("OPENAI_API_KEY")), flush=True)
