//! The real agents against the scripted model server. `just test-agents` installs them and runs these.

mod endings;
mod habits;
mod hosts;
mod roles;
mod strict;
mod trouble;
mod work;

use serde_json::{Value, json};

use super::Project;
use crate::support::model_server::{Bill, ModelServer, Reply, Request};

const CALL: Bill = Bill {
    input: 400,
    cache_read: 600,
    cache_write: 0,
    output: 50,
};
const QUIET: &str = "DO_NOT_TRACK DISABLE_TELEMETRY DISABLE_AUTOUPDATER CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC NO_BROWSER \
    OPENCODE_DISABLE_AUTOUPDATE OPENCODE_DISABLE_MODELS_FETCH OPENCODE_DISABLE_LSP_DOWNLOAD OPENCODE_DISABLE_DEFAULT_PLUGINS \
    KILO_DISABLE_AUTOUPDATE KILO_DISABLE_MODELS_FETCH KILO_DISABLE_LSP_DOWNLOAD KILO_DISABLE_DEFAULT_PLUGINS KILO_NO_DAEMON \
    KILO_DISABLE_SESSION_INGEST";

/// Makes a test of each function for each agent, named as in `claude::cancel_leaves_no_process`.
macro_rules! for_agents {
    ($($agent:ident: [$($module:ident::$test:ident),*]),* and each: $shared:tt) => {
        $(for_agents!(@ $agent [$($module::$test),*] $shared);)*
    };
    (@ $agent:ident $([$($module:ident::$test:ident),* $(,)?])*) => {
        mod $agent {
            $($(#[test]
            #[ignore = "needs the real agent: just test-agents"]
            fn $test() {
                super::$module::$test(stringify!($agent));
            })*)*
        }
    };
}

for_agents!(
    claude: [
        trouble::a_usage_limit_holds_every_worker_until_its_reset,
        trouble::with_no_login_it_names_the_command,
        roles::its_subscription_is_enough_with_no_config,
        habits::a_stored_key_is_held_to_dollars,
        habits::a_rule_to_ask_holds_within_a_compound_command,
        endings::a_spending_cap_stops_it_at_once,
        endings::an_overload_is_waited_out,
        endings::a_reply_that_ends_oddly_is_no_report
    ],
    codex: [
        habits::a_stored_key_is_held_to_dollars,
        habits::it_falls_back_when_a_proxy_refuses_websockets,
        habits::a_question_that_it_would_not_wait_for_reaches_a_person,
        endings::a_spending_cap_stops_it_at_once,
        endings::an_overload_is_waited_out,
        trouble::a_usage_limit_holds_every_worker_until_its_reset,
        trouble::with_no_login_it_names_the_command,
        roles::its_subscription_is_enough_with_no_config
    ],
    opencode: [habits::four_start_together_in_a_new_home],
    kilo: [habits::four_start_together_in_a_new_home],
    gemini: [trouble::with_no_login_it_names_the_command, endings::a_spending_cap_stops_it_at_once]
    and each: [
        work::a_stray_edit_is_refused_a_fix_round_continues_and_the_slice_lands_as_billed,
        work::its_shell_lands_nothing_stray_and_reaches_neither_checkout_nor_engine,
        hosts::on_a_host_it_has_its_tools_its_policy_and_its_conversation,
        work::cancel_leaves_no_process,
        work::attach_opens_its_conversation,
        work::an_answer_continues_the_conversation_in_a_new_engine,
        work::a_granted_scope_continues_the_conversation,
        work::steering_and_a_fix_round_continue_it_after_the_engine_is_killed,
        work::steering_reaches_it_once_while_it_works,
        work::stopped_during_a_call_it_still_has_the_packet_when_resumed,
        work::what_policy_cannot_settle_waits_for_a_person,
        trouble::it_stops_at_the_first_report_past_a_budget_and_goes_on_once_raised,
        endings::after_an_empty_reply_the_task_lands_whole,
        trouble::a_rate_limit_is_waited_out,
        trouble::a_refused_key_names_the_login_command,
        roles::it_coordinates_from_request_to_slice_and_changes_nothing_itself,
        roles::it_explores_and_ticks,
        roles::doctor_has_it_call_a_tool,
        roles::it_rules_on_a_division_and_reviews,
        roles::init_and_doctor_find_it,
        strict::it_lands_a_slice_and_reads_no_store_but_its_own,
    ]
);

/// The folder of the real agents. Anywhere but behind loopback alone they would call their makers.
fn programs() -> String {
    let devices = std::fs::read_to_string("/proc/net/route").unwrap();
    let agents = std::env::var("FANOUT_AGENTS")
        .ok()
        .filter(|_| devices.lines().count() <= 1);
    agents.expect("real agents run only with no network, as `just test-agents` arranges") + "/bin"
}

/// Puts the agent on PATH, with no login.
fn install(project: &mut Project, agent: &str) {
    for program in [agent, "node"] {
        let _ = std::os::unix::fs::symlink(
            format!("{}/{program}", programs()),
            project.base.root.join("bin").join(program),
        );
    }
    QUIET
        .split_whitespace()
        .for_each(|name| project.set(name, "1"));
}

/// A project in which `agent` is the worker. `config` goes on from its profile's table.
fn start(
    agent: &str,
    config: &str,
    script: impl Fn(&Request) -> Reply + Send + Sync + 'static,
) -> (Project, ModelServer) {
    let mut project = Project::new();
    let (profile, server) = connect(&mut project, agent, script);
    project.configure(&format!("{profile}{config}"));
    (project, server)
}

/// A project in which Claude Code or Codex opens straight to its prompt, as on any day but its first.
pub fn ready_to_open(agent: &str) -> (crate::support::project::Project, ModelServer) {
    let mut project = Project::new();
    let (_, server) = connect(&mut project, agent, |_| Reply::text("Noted."));
    let checkout = project.checkout().display().to_string();
    if agent == "claude" {
        let settings = json!({
            "hasCompletedOnboarding": true,
            "customApiKeyResponses": {"approved": ["scripted"]},
            "projects": {checkout: {"hasTrustDialogAccepted": true}},
        });
        project.write_home(".claude.json", &settings.to_string());
    } else {
        let settings = project.base.read(project.home().join(".codex/config.toml"));
        let settled = format!(
            "check_for_update_on_startup = false\nprojects.'{checkout}'.trust_level = 'trusted'\n"
        );
        project.write_home(".codex/config.toml", &(settings + &settled));
    }
    (project.base, server)
}

/// Gives the body of a profile for it. `script` answers the calls that offer tools; the rest are side calls.
fn connect(
    project: &mut Project,
    agent: &str,
    script: impl Fn(&Request) -> Reply + Send + Sync + 'static,
) -> (String, ModelServer) {
    install(project, agent);
    let server = ModelServer::start(move |request| {
        if request.tools.is_empty() {
            Reply::text("A title")
        } else {
            script(request)
        }
        .billing(CALL)
    });
    let url = server.url();
    let origin = url.trim_end_matches("/v1");
    let model = match agent {
        "claude" => {
            project.set("ANTHROPIC_BASE_URL", origin);
            project.set("ANTHROPIC_API_KEY", "scripted");
            "claude-sonnet-4-5"
        }
        "codex" => {
            project.set("OPENAI_API_KEY", "scripted");
            let provider = format!(
                r#"{{ name = "s", base_url = "{url}", env_key = "OPENAI_API_KEY", wire_api = "responses" }}"#
            );
            let quiet = "analytics.enabled = false\nfeatures = { plugins = false, apps = false }";
            project.write_home(
                ".codex/config.toml",
                &format!("model_provider = \"s\"\nmodel_providers.s = {provider}\n{quiet}\n"),
            );
            "gpt-5.5"
        }
        "gemini" => {
            project.set("GOOGLE_GEMINI_BASE_URL", origin);
            project.set("GEMINI_API_KEY", "scripted");
            let settings = json!({"security": {"auth": {"selectedType": "gemini-api-key"}}, "privacy": {"usageStatisticsEnabled": false}});
            project.write_home(".gemini/settings.json", &settings.to_string());
            "gemini-2.5-pro"
        }
        _ => {
            let model = json!({"tool_call": true, "limit": {"context": 200_000, "output": 8000}, "cost": {"input": 3, "output": 15}});
            let options = json!({"baseURL": url, "apiKey": "scripted"});
            let provider = json!({"npm": "@ai-sdk/openai-compatible", "options": options, "models": {"m": model, "other": {}}});
            let settings = json!({"model": "s/other", "enabled_providers": ["s"], "provider": {"s": provider}});
            project.set(
                &format!("{}_CONFIG_CONTENT", agent.to_uppercase()),
                &settings.to_string(),
            );
            "s/m"
        }
    };
    (
        format!("agent = '{agent}'\nmodel = '{model}'\nbilling = 'api'\n"),
        server,
    )
}

/// A call of the first of these tools that the agent offers.
fn call(request: &Request, choices: &[(&str, Value)]) -> Reply {
    let offered = choices
        .iter()
        .find(|(tool, _)| request.tools.iter().any(|name| name == tool));
    let (tool, arguments) = offered.unwrap_or(&choices[0]);
    Reply::call(tool, arguments.clone())
}

fn write(request: &Request, path: &str, line: &str) -> Reply {
    let content = format!("{line}\n");
    call(
        request,
        &[
            ("Write", json!({"file_path": path, "content": content})),
            ("write", json!({"filePath": path, "content": content})),
            ("write_file", json!({"file_path": path, "content": content})),
            (
                "apply_patch",
                json!(format!(
                    "*** Begin Patch\n*** Add File: {path}\n+{content}*** End Patch\n"
                )),
            ),
        ],
    )
}

fn shell(request: &Request, command: &str) -> Reply {
    call(
        request,
        &[
            ("Bash", json!({"command": command})),
            ("bash", json!({"command": command, "description": "Run it"})),
            ("run_shell_command", json!({"command": command})),
            (
                "exec_command",
                json!({"cmd": command, "yield_time_ms": 30_000}),
            ),
        ],
    )
}

fn own_tool(request: &Request, tool: &str) -> Option<String> {
    request
        .tools
        .iter()
        .find(|name| name.contains("fanout") && name.ends_with(tool))
        .cloned()
}

fn own(request: &Request, tool: &str, arguments: Value) -> Reply {
    Reply::call(
        &own_tool(request, tool).unwrap_or_else(|| format!("missing_{tool}")),
        arguments,
    )
}

fn main_calls(server: &ModelServer) -> Vec<Request> {
    server
        .requests()
        .into_iter()
        .filter(|request| !request.tools.is_empty())
        .collect()
}

/// Claude Code passes on what is said during a reply as a system message or within a tool's result.
fn times(request: &Request, words: &str) -> usize {
    request
        .inputs
        .iter()
        .chain([&request.system])
        .map(|input| input.matches(words).count())
        .sum()
}

/// The agents that `just test-agents` was given, in one batch.
mod together {
    use super::*;

    fn agents() -> Vec<String> {
        std::env::var("FANOUT_AGENTS_TESTED")
            .unwrap()
            .split_whitespace()
            .map(String::from)
            .collect()
    }

    #[test]
    #[ignore = "needs the real agents: just test-agents"]
    fn one_batch_mixes_them_with_a_command() {
        let (mut project, mut servers) = (Project::new(), Vec::new());
        let (mut config, mut plan) = (
            "command = 'echo b >command.txt'\n".to_owned(),
            crate::agents::PLAN.replace("a.txt", "command.txt"),
        );
        project.base.commit(&[("a.txt", "b\n")]);
        for agent in agents() {
            let file = format!("{agent}.txt");
            plan += &format!(
                "[[task]]\nid = '{agent}'\ngoal = 'Sign'\nwrite = '{file}'\nprofile = '{agent}'\n"
            );
            let (profile, server) = connect(&mut project, &agent, move |request| {
                match request.results.len() {
                    0 => write(request, &file, "signed"),
                    _ => Reply::text("Done."),
                }
            });
            config += &format!("[profile.{agent}]\n{profile}");
            servers.push(server);
        }
        project.configure(&config);
        project.plan(&plan);
        project.start(&[]).ok();
        assert_eq!(project.base.slices("main").len(), servers.len() + 1);
        agents()
            .iter()
            .for_each(|agent| assert_eq!(project.base.read(format!("{agent}.txt")), "signed\n"));
    }

    #[test]
    #[ignore = "needs the real agents: just test-agents"]
    fn a_task_escalates_through_them_all_with_its_work_and_its_failure() {
        let (mut project, mut servers) = (Project::new(), Vec::new());
        let mut config = "command = 'echo command >a.txt'\n".to_owned();
        for (n, agent) in agents().iter().enumerate() {
            let letter = if n + 1 == agents().len() { "b" } else { agent }.to_owned();
            let (profile, server) = connect(&mut project, agent, move |request| {
                match request.results.len() {
                    0 => shell(
                        request,
                        &format!("sed s/^/left-by-/ a.txt; echo {letter} >a.txt"),
                    ),
                    _ => Reply::text("Done."),
                }
            });
            config +=
                &format!("fix_rounds = 0\nescalate_to = '{agent}'\n[profile.{agent}]\n{profile}");
            servers.push(server);
        }
        project.configure(&config);
        project.assert_landed(&project.run());
        for (server, before) in servers
            .iter()
            .zip(["command".to_owned()].into_iter().chain(agents()))
        {
            let last = main_calls(server).pop().unwrap();
            assert!(
                last.mentions("Write the letter") && last.mentions(crate::agents::NEEDS_B),
                "{:?}",
                last.inputs
            );
            assert!(
                last.results[0].contains(&format!("left-by-{before}")),
                "{:?}",
                last.results
            );
        }
    }
}
