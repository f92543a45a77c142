// The real Claude Code, set up as docs/mcp.md says, delegates a task that lands. Its model is a script.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { networkInterfaces } from "node:os";
import { test } from "node:test";
import { promisify } from "node:util";
import { serve, write } from "./model.js";
import { Project } from "./project.js";

test("Claude Code delegates a task that lands", async (context) => {
  const addresses = Object.values(networkInterfaces()).flat();
  assert.ok(
    addresses.every((address) => address?.internal),
    "Claude Code calls its maker if it can. Run `just test-mcp-claude`, which leaves it only loopback.",
  );
  const task = { id: "hello", goal: "Write hello.txt", write: ["hello.txt"], verify: ["grep hello hello.txt"] };
  let heard = "";
  const model = await serve(({ model, tools, step, text }) => {
    if (model === "cheap") return step === 0 ? write("hello.txt", "hello\n") : "Wrote hello.txt.";
    if (!tools.includes("mcp__fanout__delegate_tasks")) return "There is no such tool.";
    heard = text;
    const delegate = { name: "mcp__fanout__delegate_tasks", input: { tasks: [task] } };
    return [delegate, { name: "mcp__fanout__wait_task", input: { ids: ["hello"] } }][step] ?? "It landed.";
  });
  const project = new Project(model.config);
  context.after(() => project.remove());
  const env = { ...project.env, ANTHROPIC_BASE_URL: model.url, ANTHROPIC_API_KEY: "none" };
  Object.assign(env, { CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1" });
  const claude = (...args: string[]) => {
    const running = promisify(execFile)("claude", args, { cwd: project.path, env, timeout: 120_000 });
    running.child.stdin?.end();
    return running;
  };

  await claude("mcp", "add", "fanout", "--", "fanout", "mcp", "--yes");
  const { stdout } = await claude("-p", "Have fanout write hello.txt", "--allowedTools", "mcp__fanout");
  assert.equal(stdout.trim(), "It landed.");
  assert.deepEqual(project.slices(), ["hello"]);
  assert.ok(heard.includes(project.run("git", ["rev-parse", "--short=8", "HEAD"]).trim()), "it read the brief");
});
