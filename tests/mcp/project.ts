// A scratch repository and home, the real binary, and a client from the official SDK.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdirSync, mkdtempSync, realpathSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { CallToolResultSchema } from "@modelcontextprotocol/sdk/types.js";

/** The fields of tool results that these scripts read. */
export interface Result {
  tasks: Result[];
  id?: string;
  state?: string;
  commit?: string;
  trail?: string;
  request?: string;
  next?: string;
  diff?: string;
  approved?: boolean;
  timed_out?: boolean;
  handoff?: { owner?: string; resume?: string };
}

export class Project {
  readonly root = realpathSync(mkdtempSync(join(tmpdir(), "fanout-")));
  readonly path = join(this.root, "repo");
  readonly env = { HOME: this.root, PATH: `${this.root}/bin:${process.env.PATH}`, GIT_CONFIG_NOSYSTEM: "1" };
  private readonly clients: Client[] = [];

  /** `config` is the user's file. */
  constructor(config: string) {
    for (const folder of ["repo", "bin", ".config/fanout"]) mkdirSync(join(this.root, folder), { recursive: true });
    symlinkSync(resolve(process.env.FANOUT ?? "../../target/debug/fanout"), join(this.root, "bin/fanout"));
    writeFileSync(join(this.root, ".gitconfig"), "[user]\nname = Test User\nemail = test@example.com\n");
    writeFileSync(join(this.root, ".config/fanout/config.toml"), config);
    this.run("git", ["init", "-q", "-b", "main"]);
    this.run("git", ["commit", "-q", "--allow-empty", "-m", "Start"]);
  }

  /** Throws unless it succeeds. */
  run(program: string, args: string[], input = ""): string {
    return execFileSync(program, args, { cwd: this.path, env: this.env, input, encoding: "utf8", stdio: "pipe" });
  }

  /** The tasks that have landed, oldest first. */
  slices(): string[] {
    const log = this.run("git", ["log", "--reverse", "--format=%(trailers:key=Fanout-Task,valueonly)"]);
    return log.split(/\s+/).filter(Boolean);
  }

  async connect(...flags: string[]): Promise<Supervisor> {
    const client = new Client({ name: "fanout-tests", version: "1" });
    this.clients.push(client);
    await client.connect(
      new StdioClientTransport({ command: "fanout", args: ["mcp", ...flags], cwd: this.path, env: this.env }),
    );
    return new Supervisor(client);
  }

  async remove(): Promise<void> {
    await Promise.all(this.clients.map((client) => client.close()));
    this.run("fanout", ["stop"]);
    rmSync(this.root, { recursive: true });
  }
}

export class Supervisor {
  /** The text of every result so far. */
  readonly read: string[] = [];

  constructor(readonly client: Client) {}

  async call(name: string, args: Record<string, unknown>): Promise<Result> {
    return JSON.parse(await this.text(name, args, false));
  }

  /** The call must end in a tool error, which this gives. */
  refusal(name: string, args: Record<string, unknown>): Promise<string> {
    return this.text(name, args, true);
  }

  async wait(id: string): Promise<Result> {
    return (await this.call("wait_task", { ids: [id] })).tasks[0];
  }

  private async text(name: string, args: Record<string, unknown>, isError: boolean): Promise<string> {
    const result = CallToolResultSchema.parse(await this.client.callTool({ name, arguments: args }));
    const text = result.content.map((part) => (part.type === "text" ? part.text : "")).join("");
    assert.equal(result.isError, isError, text);
    this.read.push(text);
    return text;
  }
}
