//! A project whose every role is played by the scripted model server.

use std::ops::Deref;

use serde_json::json;

use super::model_server::{Bill, ModelServer, Reply, Request};
use super::project::{Project, Ran, Running};

pub const CHAT: &str = "openai-chat";
/// A plan whose one task is green once `src/a` holds "ok". Keys written after it belong to the task.
pub const TASK: &str =
    "[[task]]\nid = 'a'\ngoal = 'Write a'\nwrite = 'src/'\nverify = '''grep -q ok src/a'''\n";

pub struct Scene {
    // The engine ends before its server does.
    project: Project,
    pub server: ModelServer,
    config: String,
}

impl Deref for Scene {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

impl Scene {
    /// Each role has a profile and a model of its own name.
    pub fn new(
        api: &str,
        roles: &[&str],
        script: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let server = ModelServer::start(script);
        Self {
            project: Project::new(),
            config: server.config(api, roles),
            server,
        }
        .settings("")
    }

    pub fn worker(api: &str, script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self::new(api, &["worker"], script)
    }

    /// Adds to the end of the user's config, which is the last role's profile.
    pub fn settings(mut self, lines: &str) -> Self {
        self.config += &format!("{lines}\n");
        self.user_config(&self.config);
        self
    }

    /// Adds top-level keys to the user's config.
    pub fn top(mut self, lines: &str) -> Self {
        self.config.insert_str(0, &format!("{lines}\n"));
        self.settings("")
    }

    pub fn file(self, path: &str, content: &str) -> Self {
        self.commit(&[(path, content)]);
        self
    }

    /// A file beside the user's config.
    pub fn user_file(self, path: &str, content: &str) -> Self {
        self.write(self.home.join(".config/fanout").join(path), content);
        self
    }

    pub fn program(self, name: &str, body: &str) -> Self {
        self.script(self.root.join("bin").join(name), body);
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.project.env.insert(name.into(), value.into());
        self
    }

    pub fn start(&self, plan: &str) -> Running {
        self.spawn(&["run", self.plan(plan), "--yes", "--json"])
    }

    pub fn start_asking(&self, text: &str) -> Running {
        self.spawn(&["ask", text, "--yes", "--json"])
    }

    pub fn ask(&self, text: &str) -> Ran {
        self.start_asking(text).wait()
    }

    pub fn resume(&self) -> Ran {
        self.fanout(&["resume", "--yes", "--json"])
    }

    /// What a command that must succeed prints.
    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> String {
        self.fanout(args).ok().text()
    }
}

impl Ran {
    /// Asserts the state of each task, in order.
    #[track_caller]
    pub fn expect(self, states: &[&str]) -> Self {
        assert!(
            self.tasks().iter().map(|task| &task["state"]).eq(states),
            "expected {states:?}\n{self}"
        );
        self
    }

    #[track_caller]
    pub fn bill(&self) -> Bill {
        serde_json::from_value(self.json()["usage"].take()).unwrap()
    }
}

/// Gives the replies in order, one for each step of a conversation, and then "Done".
pub fn steps(
    replies: impl IntoIterator<Item = Reply>,
) -> impl Fn(&Request) -> Reply + Send + Sync + 'static {
    let replies: Vec<_> = replies.into_iter().collect();
    move |request| {
        replies
            .get(request.step)
            .cloned()
            .unwrap_or_else(|| Reply::text("Done"))
    }
}

/// A task for a model, green once `FOLDER/ID` holds "ok".
pub fn task(id: &str, folder: &str) -> String {
    format!(
        "[[task]]\nid = '{id}'\ngoal = 'Write {id}'\nwrite = '{folder}/'\nverify = 'grep -q ok {folder}/{id}'\n"
    )
}

/// A worker that writes the file that its newest packet's check looks at, and reports.
pub fn writes_its_file(request: &Request) -> Reply {
    match request
        .last()
        .split_once("grep -q ok ")
        .and_then(|(_, rest)| rest.split_whitespace().next())
    {
        Some(path) => Reply::write(path, "ok"),
        None => Reply::text("Done"),
    }
}

pub fn read(path: &str) -> Reply {
    Reply::call("read", json!({"path": path}))
}

pub fn shell(command: &str) -> Reply {
    Reply::call("shell", json!({"command": command}))
}
