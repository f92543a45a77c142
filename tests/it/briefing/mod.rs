//! What the coordinator and workers are given, and can find out for themselves.

mod attachments;
mod house_rules;
mod issues;
mod mcp_servers;
mod throwaway_shell;
mod worker_tools;

use serde_json::{Value, json};

use crate::support::model_server::{Reply, Request};
use crate::support::scene::{Scene, steps, writes_its_file};

/// The start of a PNG of one pixel, which is all that fanout reads of one, and the same in base64.
const PNG: &[u8] =
    b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01\x08\x06\0\0\0\x1f\x15\xc4\x89";
const PNG_IN_BASE64: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJ";

/// The coordinator gives `replies`, and then "Done". A worker writes its file.
fn coordinated(api: &str, replies: Vec<Reply>) -> Scene {
    let coordinator = steps(replies);
    Scene::new(
        api,
        &["worker", "coordinator"],
        move |request| match request.model.as_str() {
            "coordinator" => coordinator(request),
            _ => writes_its_file(request),
        },
    )
}

fn proposal_reading(read: Value) -> Reply {
    let task = json!({"id": "a", "goal": "Write a", "write": ["a/"], "verify": ["grep -q ok a/a"], "read": read});
    Reply::call("propose_tasks", json!({"tasks": [task]}))
}

/// All that the user's side has said in a request.
fn said(request: &Request) -> String {
    request.said.join("\n")
}

/// The image as a part of a message, in this API's own form.
fn image_part(api: &str) -> String {
    let url = format!("data:image/png;base64,{PNG_IN_BASE64}");
    let part = match api {
        "anthropic" => {
            json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG_IN_BASE64}})
        }
        "openai-chat" => json!({"type": "image_url", "image_url": {"url": url}}),
        _ => json!({"type": "input_image", "image_url": url, "detail": "auto"}),
    };
    part.to_string()
}
