//! The tool list, and the reading of a call against it. A wrong call is told how to be right. No tool takes a budget,
//! an approval setting, a sandbox, a provider or a token.

use std::sync::{Arc, LazyLock};

use rmcp::model::{MetaObject, Tool, ToolAnnotations};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::agent::ToolSpec;
use crate::error::{Error, Result};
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
        choices.iter().for_each(|(name, choices)| {
            spec.parameters["properties"][name]["enum"] = json!(choices)
        });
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
        tool.annotations = READ_ONLY
            .contains(&spec.name.as_str())
            .then(|| ToolAnnotations::new().read_only(true));
        let always = || {
            MetaObject(Map::from_iter([(
                "anthropic/alwaysLoad".into(),
                true.into(),
            )]))
        };
        tool.meta = ALWAYS_LOADED.contains(&spec.name.as_str()).then(always);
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

/// "{id, view?}".
fn shape(schema: &Value) -> String {
    let names = schema["properties"]
        .as_object()
        .into_iter()
        .flat_map(Map::keys);
    let marked = names.map(|name| {
        if required(schema).any(|it| it == name) {
            name.clone()
        } else {
            format!("{name}?")
        }
    });
    format!("{{{}}}", marked.collect::<Vec<_>>().join(", "))
}

fn required(schema: &Value) -> impl Iterator<Item = &str> {
    schema["required"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
}

fn shown(word: &str) -> String {
    text::visible(&text::clip(word, 60))
}

/// Holds a value to its schema, and names the place that is wrong. It puts up with what models often send and can
/// mean only one thing: null for a value left out, one string for a list, and JSON inside a string.
fn conform(value: &mut Value, schema: &Value, place: &str) -> Result<(), String> {
    let kind = schema["type"].as_str().unwrap_or_default();
    let fits = |value: &Value| match kind {
        "string" => value.is_string(),
        "boolean" => value.is_boolean(),
        "integer" => value.is_u64(),
        "number" => value.as_f64().is_some_and(|number| number >= 0.0),
        "array" => value.is_array(),
        _ => value.is_object(),
    };
    if let Some(text) = value.as_str().filter(|_| kind != "string") {
        let one = || (schema["items"]["type"] == "string").then(|| json!([text]));
        *value = serde_json::from_str(text)
            .ok()
            .filter(fits)
            .or_else(one)
            .unwrap_or_else(|| text.into());
    }
    if !fits(value) {
        let wanted = match kind {
            "string" => "a string".into(),
            "boolean" => "true or false".into(),
            "integer" => "a whole number".into(),
            "number" => "a number of 0 or more".into(),
            "array" => format!(
                "a list of {}s",
                schema["items"]["type"].as_str().unwrap_or("value")
            ),
            _ => "an object such as {\"id\":\"a\",\"goal\":\"…\",\"write\":[\"src/a.rs\"]}"
                .to_owned(),
        };
        return Err(format!("`{place}` must be {wanted}"));
    }
    if let Some(choices) = schema["enum"]
        .as_array()
        .filter(|choices| !choices.contains(value))
    {
        return Err(format!(
            "`{place}` must be one of {}",
            text::some_of(choices.iter().filter_map(Value::as_str), 10)
        ));
    }
    match value {
        Value::Array(items) => (items.iter_mut().enumerate())
            .try_for_each(|(at, item)| conform(item, &schema["items"], &format!("{place}[{at}]"))),
        Value::Object(fields) => {
            let inside = |name: &str| {
                if place.is_empty() {
                    name.to_owned()
                } else {
                    format!("{place}.{name}")
                }
            };
            fields.retain(|_, field| !field.is_null());
            for (name, field) in fields.iter_mut() {
                let Some(own) = schema["properties"].get(name) else {
                    let known = schema["properties"]
                        .as_object()
                        .into_iter()
                        .flat_map(Map::keys)
                        .map(String::as_str);
                    let nearest = text::nearest(name, known)
                        .map(|nearest| format!("; the nearest is `{nearest}`"));
                    return Err(format!(
                        "`{}` is no argument{}",
                        inside(&shown(name)),
                        nearest.unwrap_or_default()
                    ));
                };
                conform(field, own, &inside(name))?;
            }
            let missing = required(schema).find(|name| !fields.contains_key(*name));
            missing.map_or(Ok(()), |name| Err(format!("`{}` is missing", inside(name))))
        }
        _ => Ok(()),
    }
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
