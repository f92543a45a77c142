// What a supervisor reads, in o200k tokens. The counts are estimates: each model has its own tokenizer and framing.

import assert from "node:assert/strict";
import { countTokens } from "gpt-tokenizer/encoding/o200k_base";
import { serve, write } from "./model.js";
import { Project } from "./project.js";

// Longer than a brief's summary, so that the summary is at its limit.
const REPORT = `Added \`parse_duration(&str) -> Result<u64, ParseError>\` in src/duration/parse.rs. It accepts hours,
minutes and seconds in any combination, such as \`1h30m\` or \`45s\`, and rejects empty input, unknown units and overflow.
Config::load now calls it for \`timeout\`. Added 6 tests in tests/duration.rs, which all pass.`;

const model = await serve(({ step, text }) => {
  const name = /Parse (\w+) such as/.exec(text)?.[1];
  const flawed = text.includes("It is hard") && step < 3;
  const turn = [write(`src/${name}/parse.rs`, flawed ? "bad" : "good"), write(`tests/${name}.rs`, "good"), REPORT];
  return turn[step % turn.length];
});

async function measure(label: string, names: string[], fix: boolean, target: number): Promise<void> {
  const project = new Project(model.config);
  try {
    const supervisor = await project.connect("--yes");
    const tasks = names.map((name) => ({
      id: `parse-${name}`,
      goal: `Parse ${name} such as users write them.${fix ? " It is hard." : ""}`,
      write: [`src/${name}/`, `tests/${name}.rs`],
      verify: [`grep good src/${name}/parse.rs`, `test -s tests/${name}.rs`],
    }));
    await supervisor.call("delegate_tasks", { tasks });
    for (const brief of (await supervisor.call("wait_task", { ids: tasks.map((task) => task.id) })).tasks) {
      assert.deepEqual([brief.state, brief.trail], ["landed", fix ? "cheap > fix" : "cheap"]);
    }
    const counts = supervisor.read.map((text) => countTokens(text));
    const each = Math.round(counts.reduce((sum, count) => sum + count) / names.length);
    console.log(`${label}: ${counts.length} calls, ${counts.join(" + ")} tokens; ${each} a task (target ${target})`);
    if (names.length === 1) console.log(supervisor.read.map((text) => `  ${text}`).join("\n"));
    if (each > target) process.exitCode = 1;
  } finally {
    await project.remove();
  }
}

console.log("ESTIMATES, in o200k_base tokens");
await measure("one task", ["duration"], false, 150);
await measure("one task with a fix round", ["duration"], true, 200);
const ten = ["duration", "size", "date", "color", "version", "address", "range", "percent", "locale", "money"];
await measure("ten tasks", ten, false, 150);

const project = new Project(model.config);
const { client } = await project.connect();
const [list, instructions] = [JSON.stringify(await client.listTools()), client.getInstructions() ?? ""];
console.log(`tool list: ${Buffer.byteLength(list)} bytes (target 6000), ${countTokens(list)} tokens`);
console.log(`instructions: ${countTokens(instructions)} tokens`);
console.log(`skill: ${countTokens(project.run("fanout", ["mcp", "--skill"]))} tokens`);
await project.remove();
