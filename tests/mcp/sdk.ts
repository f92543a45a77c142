// The official TypeScript SDK drives `fanout mcp`.

import assert from "node:assert/strict";
import { EventEmitter, once } from "node:events";
import { connect } from "node:net";
import { join } from "node:path";
import { test } from "node:test";
import { serve, write } from "./model.js";
import { Project } from "./project.js";

function task(id: string): Record<string, unknown> {
  return { id, goal: `Write ${id}.txt`, write: [`${id}.txt`], verify: [`grep good ${id}.txt`] };
}

/** Ends the project's engine as a crash would. It says its process id to whoever connects. */
async function crash(project: Project): Promise<void> {
  const socket = connect(join(project.path, ".git/fanout/socket")).on("error", () => {});
  const [greeting] = await once(socket, "data");
  process.kill(JSON.parse(String(greeting)).pid, "SIGKILL");
  await new Promise((closed) => socket.on("close", closed));
}

test("delegate, wait, result, continue and cancel, behind the operator's gate and across crashes", async (context) => {
  const calls = new EventEmitter();
  let stalling = true;
  const model = await serve(({ step, text }) => {
    const id = /Write (\w+)\.txt/.exec(text)?.[1];
    if (id === "unwanted" || (id === "slow" && stalling)) {
      calls.emit(id);
      return new Promise(() => {});
    }
    if (id === "asking" && step === 0) return { name: "ask", input: { question: "Which word?" } };
    return text.includes('"name":"write"') ? "Wrote it." : write(`${id}.txt`, "good\n");
  });
  const project = new Project(`${model.config}[approval]\nrequire_operator = true\n`);
  context.after(() => project.remove());
  const token = project.run("fanout", ["token"]);
  let supervisor = await project.connect("--yes");
  assert.equal((await supervisor.client.listTools()).tools.length, 10);

  // The gate holds against --yes, the client's exit and the engine's death.
  const { request = "" } = await supervisor.call("delegate_tasks", { tasks: ["asking", "slow", "unwanted"].map(task) });
  assert.equal((await supervisor.call("approve_task", { id: request })).approved, false);
  const waitingForPerson = supervisor.call("wait_task", { seconds: 1 });
  await crash(project);
  assert.equal((await waitingForPerson).timed_out, true);
  await supervisor.client.close();
  supervisor = await project.connect("--yes");
  const asked = await supervisor.call("approve_task", { id: "slow" });
  assert.deepEqual([asked.approved, asked.request], [false, request]);
  assert.throws(() => project.run("fanout", ["approve", request], "wrong\n"), /operator token/);
  const atWork = Promise.all([once(calls, "slow"), once(calls, "unwanted")]);
  project.run("fanout", ["approve", request], token);
  await atWork;

  assert.equal((await supervisor.wait("asking")).state, "needs_you");
  assert.equal((await supervisor.call("cancel_task", { id: "unwanted" })).state, "cancelled");

  // A crash in mid-work ends the wait, and the same session carries the batch on.
  const waiting = supervisor.wait("slow");
  await crash(project);
  assert.match((await waiting).next ?? "", /continue_task/);
  stalling = false;
  await supervisor.call("continue_task", { id: "slow" });
  assert.equal((await supervisor.wait("slow")).state, "landed");
  await supervisor.call("continue_task", { id: "asking", text: "Say good" });
  const { tasks } = await supervisor.call("wait_task", { ids: ["asking", "slow", "unwanted"] });
  assert.equal(tasks.map((it) => it.state).join(), "landed,landed,cancelled");
  assert.deepEqual(project.slices(), ["slow", "asking"]);

  assert.match((await supervisor.call("task_result", { id: "slow", view: "diff" })).diff ?? "", /^\+good$/m);
  await supervisor.call("update_handoff", { id: "unwanted", owner: "Kim" });
  const { handoff } = await supervisor.call("task_result", { id: "unwanted", view: "full" });
  assert.deepEqual([handoff?.owner, handoff?.resume], ["Kim", "fanout retry unwanted"]);

  assert.match(await supervisor.refusal("continue_task", { id: "unwanted" }), /only by a person/);
  assert.ok((await supervisor.call("delegate_tasks", { tasks: [task("unwanted")] })).request);
  assert.match(await supervisor.refusal("delegate_tasks", { goal: "x".repeat(20 << 20) }), /larger than 1 MB/);
  assert.equal((await supervisor.call("list_tasks", { state: "proposed" })).tasks.length, 1);
});

test("the longest wait ends before the SDK gives up on the call", async (context) => {
  const project = new Project("");
  context.after(() => project.remove());
  const supervisor = await project.connect();
  await supervisor.call("delegate_tasks", { tasks: [{ ...task("a"), run: "true" }] });
  assert.equal((await supervisor.call("wait_task", { seconds: 600 })).timed_out, true);
});
