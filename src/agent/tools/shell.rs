//! `shell`: a worker's command, confined like any other. The model gets the head and tail; the whole is saved.

use std::time::Duration;

use serde::Deserialize;
use serde_with::apply;

use super::arguments::{Number, Switch, required};
use super::{ToolResult, Tools, head_and_tail};
use crate::agent::PaneEvent;
use crate::agent::transcript::Transcript;
use crate::config::Saver;
use crate::model::lenient::or_default;
use crate::process::{End, Launcher};
use crate::text;

const DEFAULT_MINUTES: u64 = 5;
const MAX_MINUTES: u64 = 120;

#[apply(_ => #[serde(default, deserialize_with = "or_default")])]
#[derive(Default, Deserialize)]
pub struct ShellCall {
    command: Option<String>,
    minutes: Option<Number>,
    background: Switch,
}

impl ShellCall {
    pub fn script(&self) -> Result<String, String> {
        required(self.command.clone(), "command")
    }

    pub fn limit(&self) -> Duration {
        Duration::from_secs(self.minutes() * 60)
    }

    fn minutes(&self) -> u64 {
        match self.minutes {
            Some(Number(minutes)) => (minutes as u64).clamp(1, MAX_MINUTES),
            None => DEFAULT_MINUTES,
        }
    }

    /// The output, and then how the command ended.
    pub fn result(&self, output: &str, end: End) -> String {
        let end = match end {
            End::Exited(status) => format!("[exit {status}]"),
            End::TimedOut => {
                let minutes = self.minutes();
                format!("[Stopped after {minutes} min. Set `minutes` if it needs longer.]")
            }
            End::Cancelled => "[Interrupted.]".into(),
        };
        if output.is_empty() {
            end
        } else {
            format!("{output}\n{end}")
        }
    }
}

impl Tools<'_> {
    pub(super) async fn shell(&self, arguments: ShellCall, transcript: &Transcript) -> ToolResult {
        let script = arguments.script()?;
        if arguments.background.0 {
            return self.start_in_background(&script).await;
        }
        let script = self.through_rtk(&script).await.unwrap_or(script);

        let number = transcript.next_output();
        let command = self
            .assignment
            .launcher
            .shell(&script)
            .limit(arguments.limit())
            .log(transcript.output(number));
        let print = |piece: &str| self.host.show(PaneEvent::Output(piece));
        let finished = command.run(&self.host.cancel, print).await;
        let finished = finished.map_err(|error| error.full())?;

        let mut output = text::plain(&finished.output).trim_end().to_owned();
        let room = self.room / 3;
        if output.len() > room {
            output = head_and_tail(&output, room, number);
        }
        Ok(arguments.result(&output, finished.end))
    }

    /// The command as `rtk` would have it, if the profile asks for that and `rtk` answers in time.
    async fn through_rtk(&self, script: &str) -> Option<String> {
        if !self.assignment.profile.savers.contains(&Saver::Rtk) {
            return None;
        }
        let launcher = &self.assignment.launcher;
        let rtk = launcher.env.which("rtk")?;

        let env = ["PATH", "HOME"]
            .into_iter()
            .filter_map(|name| Some((name, launcher.env.get(name)?)))
            .collect();
        let ask = Launcher {
            env,
            ..launcher.clone()
        }
        .shell(r#"exec "$0" rewrite "$1" 2>/dev/null"#);
        let ask = ask
            .args([rtk.as_os_str(), script.as_ref()])
            .limit(Duration::from_secs(1));
        let answer = ask.run(&self.host.cancel, |_| {}).await.ok()?;
        // Status 3 is a rewrite too, which rtk leaves to the caller's own permissions.
        let rewritten =
            matches!(answer.end, End::Exited(0 | 3)) && !answer.output.trim().is_empty();
        rewritten.then(|| answer.output.trim().to_owned())
    }
}
