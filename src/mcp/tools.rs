//! The tool list, and the reading of a call against it. A wrong call is told how to be right. No tool takes a budget,
//! an approval setting, a sandbox, a provider or a token.

use std::sync::{Arc, LazyLock};

use rmcp::model::{MetaObject, Tool, ToolAnnotations};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::arguments::{conform, shape, shown};
use crate::agent::ToolSpec;
use crate::error::{Error, Result};
use crate::plan::amendment::Fields;
use crate::plan::packet::{List, Packet};
use crate::plan::view::Status;
use crate::query::stats::Group;
use crate::text;

pub const MAX_TASKS: usize = 10;
const READ_ONLY: [&str; 5] = [
    "wait_task",
    "task_result",
    "list_tasks",
    "list_models",
    "usage_report",
];
/// Claude Code hides other tools behind a search, which would be a third call for every task.
const ALWAYS_LOADED: [&str; 2] = ["delegate_tasks", "wait_task"];

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    DelegateTasks {
        tasks: Vec<Packet>,
        goal: Option<String>,
        #[serde(default)]
        verify: List,
    },
    WaitTask {
        #[serde(default)]
        ids: List,
        #[serde(default)]
        any: bool,
        seconds: Option<f64>,
    },
    TaskResult {
        id: String,
        #[serde(default)]
        view: View,
        page: Option<usize>,
    },
    ListTasks {
        state: Option<Status>,
        page: Option<usize>,
    },
    ContinueTask {
        id: String,
        text: Option<String>,
        how: Option<How>,
    },
    AmendTask {
        id: String,
        #[serde(flatten)]
        fields: Fields,
    },
    CancelTask {
        id: String,
    },
    ApproveTask {
        id: String,
        choice: Option<String>,
        text: Option<String>,
    },
    UpdateHandoff {
        id: String,
        owner: Option<String>,
        notes: Option<String>,
        next_action: Option<String>,
    },
    ListModels {},
    UsageReport {
        by: Option<Group>,
    },
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum View {
    #[default]
    Brief,
    Full,
    Report,
    Diff,
    Log,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum How {
    Checks,
    Escalate,
}

static SPECS: LazyLock<Vec<ToolSpec>> = LazyLock::new(|| {
    let tool = |name, description, arguments: &[&str], choices: &[(&str, &[&str])]| {
        let mut spec = ToolSpec::simple(name, description, arguments);
        for (name, choices) in choices.iter() {
            spec.parameters["properties"][name]["enum"] = json!(choices);
        }
        spec
    };
    let mut delegate = tool(
        "delegate_tasks",
        "Hand up to 10 tasks to cheap workers as one batch. They see the last commit and their task, nothing else. \
         Each edit is checked and committed to the branch. Returns at once; call wait_task next.",
        &["tasks", "goal?", "verify? list"],
        &[],
    );
    delegate.parameters["properties"]["tasks"] =
        json!({"type": "array", "maxItems": MAX_TASKS, "items": Packet::tool_schema()});
    vec![
        delegate,
        tool(
            "wait_task",
            "Block until all the tasks settle (with any: one), or one needs an answer, and return their briefs. \
             At most 55 seconds; on timed_out, call again. With no ids: the whole plan.",
            &["ids? list", "any? boolean", "seconds? number"],
            &[],
        ),
        tool(
            "task_result",
            "Read more of a task. full has the handoff and evidence; report, diff and log come in pages, from 1.",
            &["id", "view?", "page? integer"],
            &[("view", &["brief", "full", "report", "diff", "log"])],
        ),
        tool(
            "list_tasks",
            "List the plan's tasks and pending requests.",
            &["state?", "page? integer"],
            &[],
        ),
        tool(
            "continue_task",
            "With text: answer a task's question, or redirect it. Without: retry a failed or cancelled task, or carry \
             on a stopped one. how retries only the checks, or with a stronger profile.",
            &["id", "text?", "how?"],
            &[("how", &["checks", "escalate"])],
        ),
        tool(
            "amend_task",
            "Change an unlanded task and keep its work. Each list replaces its own. A wider write or another verify \
             waits for a person.",
            &["id", "goal?", "write? list", "verify? list", "after? list"],
            &[],
        ),
        tool(
            "cancel_task",
            "Stop a task and keep its work.",
            &["id"],
            &[],
        ),
        tool(
            "approve_task",
            "Approve the pending request of a task, or the request with this id. Where only a person may, it returns \
             what they must type.",
            &["id", "choice?", "text?"],
            &[],
        ),
        tool(
            "update_handoff",
            "Set a task's owner, notes or next action for whoever takes it over. An empty string clears one.",
            &["id", "owner?", "notes?", "next_action?"],
            &[],
        ),
        tool(
            "list_models",
            "List the profiles, presets and sizes that a task may name, with prices.",
            &[],
            &[],
        ),
        tool(
            "usage_report",
            "Report tokens, cost and budgets.",
            &["by?"],
            &[("by", &Group::ALL.map(Group::name))],
        ),
    ]
});

pub fn list() -> Vec<Tool> {
    let tool = |spec: &ToolSpec| {
        let mut schema = spec.parameters.as_object().cloned().unwrap_or_default();
        schema.retain(|_, value| *value != json!([]));
        let mut tool = Tool::new(
            spec.name.clone(),
            spec.description.clone(),
            Arc::new(schema),
        );
        if READ_ONLY.contains(&spec.name.as_str()) {
            tool.annotations = Some(ToolAnnotations::new().read_only(true));
        }
        if ALWAYS_LOADED.contains(&spec.name.as_str()) {
            tool.meta = Some(MetaObject(Map::from_iter([(
                "anthropic/alwaysLoad".into(),
                true.into(),
            )])));
        }
        tool
    };
    SPECS.iter().map(tool).collect()
}

pub fn parse(name: &str, arguments: Map<String, Value>) -> Result<Call> {
    let Some(spec) = SPECS.iter().find(|spec| spec.name == name) else {
        let names = text::some_of(SPECS.iter().map(|spec| &spec.name), usize::MAX);
        return Err(
            Error::refused(format!("there is no tool `{}`", shown(name)))
                .hint(format!("Use one of: {names}.")),
        );
    };
    let mut arguments = Value::Object(arguments);
    conform(&mut arguments, &spec.parameters, "")
        .and_then(|()| {
            serde_json::from_value(json!({name: arguments}))
                .map_err(|why| text::clip(&why.to_string(), 400))
        })
        .map_err(|why| {
            Error::refused(why).hint(format!("The call is {name}{}.", shape(&spec.parameters)))
        })
}

#[test]
fn the_manual_gives_every_tool_with_its_arguments() {
    for spec in SPECS.iter() {
        let call = format!(
            "| `{}{}` |",
            spec.name,
            shape(&spec.parameters).replace("{}", "")
        );
        assert!(include_str!("../../docs/mcp.md").contains(&call), "{call}");
    }
}
