"""Reads the model streams that two public projects have recorded, without any of fanout's code.

usage: python3 read_streams.py FOLDER > readings.json

FOLDER holds `pydantic-ai` and `ai`. One that is missing is fetched there by a sparse clone. It needs PyYAML.
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml  # type: ignore[import-untyped, import-not-found, unused-ignore]

Json = dict[str, Any]

CASSETTES = ["anthropic", "openai_responses", "openai", "openrouter", "groq"]
FIXTURES = ["anthropic/src", "openai/src/responses", "openai/src/chat", "openai-compatible/src/chat"]
FIXTURES += ["deepseek/src/chat", "groq/src", "mistral/src", "xai/src", "alibaba/src"]
SOURCES = {
    "pydantic/pydantic-ai": [f"tests/models/cassettes/test_{name}" for name in CASSETTES],
    "vercel/ai": [f"packages/{name}/__fixtures__" for name in FIXTURES],
}
CLOSING = {"message_stop", "response.completed", "response.incomplete", "response.failed"}
ENDINGS = {
    **dict.fromkeys(["stop", "tool_calls", "end_turn", "tool_use", "stop_sequence", "completed"], "normal"),
    **dict.fromkeys(["length", "model_length", "max_tokens", "max_output_tokens"], "cut"),
    **dict.fromkeys(["content_filter", "refusal"], "refused"),
}


def fetch(repository: str, folders: list[str], clone: Path) -> None:
    url = f"https://github.com/{repository}.git"
    subprocess.run(["git", "clone", "--depth=1", "--filter=blob:none", "--sparse", url, clone], check=True)
    subprocess.run(["git", "-C", clone, "sparse-checkout", "set", *folders], check=True, stdout=sys.stderr)


def bodies(path: Path) -> Iterator[str]:
    """Each event stream in a file. A fixture has one event on each line, and may hold several replies."""
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".yaml":
        for interaction in yaml.safe_load(text)["interactions"] if "text/event-stream" in text else []:
            response = interaction["response"]
            if "text/event-stream" in str(response["headers"]):
                yield response["body"]["string"]
        return

    try:
        events = [json.loads(line) for line in text.split("\n") if line.strip()]
    except json.JSONDecodeError:
        print(f"left out, as a line of it is not JSON: {path}", file=sys.stderr)
        return
    body = ""
    for event in events:
        body += f"data: {json.dumps(event, ensure_ascii=False)}\n\n"
        if event.get("type") in CLOSING:
            yield body
            body = ""
    if body:
        yield body + "data: [DONE]\n\n"


def reading(text: str, calls: list[list[Any]], reason: str, tokens: Json | None, usage: Json) -> Json:
    dollars = usage.get("cost") or usage.get("cost_in_usd_ticks", 0) / 1e10
    if usage.get("is_byok"):
        dollars += usage["cost_details"]["upstream_inference_cost"]
    # A report of nothing but zeros is no report.
    read: Json = {
        "tokens": tokens if tokens and any(tokens.values()) else None,
        "nanodollars": round(dollars * 1e9) or None,
    }
    read["ending"] = "error" if reason == "error" else ENDINGS.get(reason, "unfinished")
    if read["ending"] == "normal" and not calls and not text.strip():
        read["ending"] = "unfinished"
    if read["ending"] not in ("error", "unfinished"):
        read |= {"text": text, "calls": calls}
    return read


def openai_tokens(prompt: int, details: Json | None, output: int) -> Json:
    read, written = ((details or {}).get(name) or 0 for name in ("cached_tokens", "cache_write_tokens"))
    return {"input": prompt - read - written, "cache_read": read, "cache_write": written, "output": output}


def read_anthropic(events: list[Json]) -> Json:
    message = next(event["message"] for event in events if event["type"] == "message_start")
    blocks = dict(enumerate(message.get("content") or []))
    usage = message["usage"]
    for event in events:
        if event["type"] == "content_block_start":
            blocks[event["index"]] = event["content_block"]
        elif event["type"] == "content_block_delta":
            block = blocks[event["index"]]
            for field in ("text", "partial_json"):
                block[field] = block.get(field, "") + event["delta"].get(field, "")
        elif event["type"] == "message_delta":
            message |= event["delta"]
            usage |= {name: count for name, count in event["usage"].items() if count is not None}

    text = "".join(block["text"] for block in blocks.values() if block["type"] == "text")
    calls = [
        [block["id"], block["name"], json.loads(block.get("partial_json") or "null") or block["input"]]
        for block in blocks.values()
        if block["type"] == "tool_use"
    ]
    tokens = {
        "input": usage["input_tokens"],
        "cache_read": usage.get("cache_read_input_tokens", 0),
        "cache_write": usage.get("cache_creation_input_tokens", 0),
        "output": usage["output_tokens"],
    }
    text = text or (message.get("stop_details") or {}).get("explanation", "")
    is_spliced = len({event["message"]["id"] for event in events if event["type"] == "message_start"}) > 1
    return reading(text, calls, "" if is_spliced else message["stop_reason"], tokens, usage)


def read_responses(events: list[Json]) -> Json:
    """Calls and usage come from the closing event alone, where fanout takes calls one by one."""
    response = events[-1]["response"]
    text = "".join(event["delta"] for event in events if event["type"] == "response.output_text.delta")
    calls = [
        [item["call_id"], item["name"], json.loads(item["arguments"])]
        for item in response["output"]
        if item["type"] == "function_call"
    ]
    reason = "error" if response.get("error") else (response.get("incomplete_details") or {}).get("reason")
    usage = response.get("usage") or {}
    tokens = usage and openai_tokens(usage["input_tokens"], usage.get("input_tokens_details"), usage["output_tokens"])
    return reading(text, calls, reason or response["status"], tokens or None, usage)


def read_chat(events: list[Json]) -> Json:
    text, reason = "", ""
    usage: Json = {}
    pieces: dict[int, list[str]] = {}
    for event in events:
        usage = event.get("usage") or event.get("x_groq", {}).get("usage") or usage
        for choice in event.get("choices") or []:
            reason = choice.get("finish_reason") or reason
            content = choice["delta"].get("content") or ""
            text += content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
            for call in choice["delta"].get("tool_calls") or []:
                whole = pieces.setdefault(call.get("index", len(pieces)), [call.get("id"), "", ""])
                whole[1] += call["function"].get("name") or ""
                whole[2] += call["function"].get("arguments") or ""
        if event.get("error") and reason != "length":
            reason = "error"

    calls = [[call, name, json.loads(arguments or "{}")] for call, name, arguments in pieces.values()]
    tokens = None
    if usage:
        prompt = usage["prompt_tokens"]
        tokens = openai_tokens(prompt, usage.get("prompt_tokens_details"), usage["total_tokens"] - prompt)
    return reading(text, calls, reason, tokens, usage)


def recording(name: str, body: str) -> Json:
    lines = (line.removeprefix("data:").strip() for line in body.split("\n") if line.startswith("data:"))
    events = [json.loads(line) for line in lines if line != "[DONE]"]
    kinds = {event.get("type", "") for event in events}
    unused = None
    if "message_start" in kinds:
        unused = "calls from code that the provider runs" if events[0]["message"].get("content") else None
        api, read = "anthropic", read_anthropic(events)
    elif kinds & CLOSING:
        api, read = "openai-responses", read_responses(events)
    else:
        api, read = "openai-chat", read_chat(events)
    return {"name": name, "api": api, "body": body, "unused_feature": unused, "reading": read}


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    recordings = []
    for repository, folders in SOURCES.items():
        clone = Path(sys.argv[1]) / Path(repository).name
        if not clone.exists():
            fetch(repository, folders, clone)
        for folder in folders:
            paths = sorted([*(clone / folder).rglob("*.yaml"), *(clone / folder).rglob("*.chunks.txt")])
            found = [recording(f"{path} #{n + 1}", body) for path in paths for n, body in enumerate(bodies(path))]
            print(f"{len(found):4} streams in {clone / folder}", file=sys.stderr)
            recordings += found
    json.dump(recordings, sys.stdout)


if __name__ == "__main__":
    main()
