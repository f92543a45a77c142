// A scripted model on loopback that speaks the Messages API, for fanout's workers and for Claude Code.

import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { json } from "node:stream/consumers";

export interface Request {
  model: string;
  tools: string[];
  /** How many replies the conversation holds. */
  step: number;
  /** The conversation as JSON. */
  text: string;
}

/** A closing text, or one tool call. */
export type Reply = string | { name: string; input: unknown };

export interface Model {
  url: string;
  /** A user config that makes this model the worker. */
  config: string;
}

interface Body {
  model: string;
  tools?: { name: string }[];
  messages?: { role: string }[];
}

export function write(path: string, content: string): Reply {
  return { name: "write", input: { path, content } };
}

/** It ends with the process. */
export async function serve(script: (request: Request) => Reply | Promise<Reply>): Promise<Model> {
  let replies = 0;
  const server = createServer(async (request, response) => {
    if (!request.url?.split("?")[0].endsWith("/messages")) return void response.writeHead(404).end();
    const { model, tools = [], messages = [] } = (await json(request)) as Body;
    const step = messages.filter((message) => message.role === "assistant").length;
    const reply = await script({ model, tools: tools.map((tool) => tool.name), step, text: JSON.stringify(messages) });
    response.writeHead(200, { "content-type": "text/event-stream", connection: "close" });
    const frames = events(reply, model, ++replies).map((it) => `event: ${it.type}\ndata: ${JSON.stringify(it)}\n\n`);
    response.end(frames.join(""));
  });
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  const config = `provider.local = { api = "anthropic", base_url = "${url}/v1" }
profile.cheap = { provider = "local", model = "cheap", price = { input = 1.0, output = 5.0 } }
roles.worker = "cheap"
`;
  return { url, config };
}

function events(reply: Reply, model: string, serial: number): { type: string; [field: string]: unknown }[] {
  const [block, delta, reason] =
    typeof reply === "string"
      ? [{ type: "text", text: "" }, { type: "text_delta", text: reply }, "end_turn"]
      : [
          { type: "tool_use", id: `toolu_${serial}`, name: reply.name, input: {} },
          { type: "input_json_delta", partial_json: JSON.stringify(reply.input) },
          "tool_use",
        ];
  const usage = { input_tokens: 1234, output_tokens: 1 };
  const message = { id: `msg_${serial}`, type: "message", role: "assistant", model, content: [], usage };
  return [
    { type: "message_start", message },
    { type: "content_block_start", index: 0, content_block: block },
    { type: "content_block_delta", index: 0, delta },
    { type: "content_block_stop", index: 0 },
    { type: "message_delta", delta: { stop_reason: reason }, usage: { output_tokens: 87 } },
    { type: "message_stop" },
  ];
}
