//! Hosts that the strict sandbox has refused a task.
//!
//! A refusal may be why the task went wrong, so a person is asked before any worker is blamed. A task that succeeds
//! without the host is not held up, as many tools call home and do without.

use super::Step;
use super::blame::with_lines;
use crate::plan::batch::Ask;
use crate::plan::event::Event;
use crate::plan::id::TaskKey;
use crate::plan::refusals::{HostRecord, RefusedHosts};
use crate::plan::slice::Fault;
use crate::plan::task::{Next, Phase};
use crate::text;

/// A person must see all of what they allow. Any further ones make the next request.
const MOST_HOSTS: usize = 10;
const CHOICES: &str = "`once` lets this task connect, `always` also adds to `sandbox.allow_hosts` in your config, and \
                       either tries again at no fix round's cost. Whatever a host is sent has left the sandbox.";

impl Step<'_> {
    pub(super) fn note_refusal(&mut self, task: TaskKey, host: String) {
        let Some(own) = self.state.tasks.get(&task) else {
            return;
        };
        let is_workers = own.phase == Phase::Working;
        let mut hosts = own.hosts.clone();
        if !own.phase.is_running() || is_workers && hosts.declined.contains(&host) {
            return;
        }
        let open = &mut hosts.open;
        if !open.hosts.contains(&host) && open.hosts.len() < MOST_HOSTS {
            open.hosts.push(host);
        }
        open.by_worker |= is_workers;
        open.by_checks |= !is_workers;
        self.set_hosts(task, hosts);
    }

    /// For a task that has gone wrong as `what` says. False if there is no refusal to ask about.
    pub(super) fn ask_for_hosts(&mut self, task: TaskKey, what: &str) -> bool {
        let mut hosts = self.task(task).hosts.clone();
        let asked = std::mem::take(&mut hosts.open);
        if asked.hosts.is_empty() {
            return false;
        }
        let text = format!(
            "The sandbox refused it {}. {CHOICES}",
            asked.hosts.join(", ")
        );
        self.set_hosts(task, hosts);
        self.unstack(task);
        self.need_person(task, Ask::Host(asked), with_lines(&text, what));
        true
    }

    /// The same, if a command's failure is the fault.
    pub(super) fn ask_for_hosts_after(&mut self, task: TaskKey, fault: &Fault) -> bool {
        match fault {
            Fault::Red {
                command,
                how,
                lines,
                already: false,
            } => self.ask_for_hosts(
                task,
                &format!("`{}` {how}.\n{lines}", text::visible(command)),
            ),
            Fault::Hook(what)
            | Fault::Message(what)
            | Fault::Broken(what)
            | Fault::Machine(what) => self.ask_for_hosts(task, what),
            _ => false,
        }
    }

    /// For a task that has succeeded.
    pub(super) fn warn_of_hosts(&mut self, task: TaskKey) {
        let open = &self.task(task).hosts.open.hosts;
        if !open.is_empty() {
            let warning = format!(
                "It did without {}, which the sandbox refused. `sandbox.allow_hosts` in the user config allows a host.",
                open.join(", ")
            );
            self.warn_of_task(task, warning);
            self.forget_refusals(task);
        }
    }

    /// A new start asks anew.
    pub(super) fn forget_refusals(&mut self, task: TaskKey) {
        let allowed = self.task(task).hosts.allowed.clone();
        let hosts = HostRecord {
            allowed,
            ..Default::default()
        };
        self.set_hosts(task, hosts);
    }

    pub(super) fn allow_hosts_once(&mut self, task: TaskKey, asked: RefusedHosts) -> &'static str {
        let mut hosts = self.task(task).hosts.clone();
        hosts.allowed.extend_from_slice(&asked.hosts);
        self.set_hosts(task, hosts);
        self.try_again_with(task, &asked)
    }

    /// The batches that run have read the config already. Tasks that wait for no other host go on too.
    pub(super) fn allow_hosts_always(
        &mut self,
        task: TaskKey,
        asked: RefusedHosts,
    ) -> &'static str {
        let state = &*self.state;
        let batches = state.batches.values().filter(|batch| !batch.is_cleared());
        let batches: Vec<_> = batches.map(|batch| batch.id).collect();
        let mut others = Vec::new();
        for request in &state.requests {
            if let (Ask::Host(theirs), Some(other)) = (&request.ask, request.task)
                && other != task
                && theirs.hosts.iter().all(|host| asked.hosts.contains(host))
                && !self.task(other).spec.packet.irreversible
            {
                others.push((other, theirs.clone()));
            }
        }

        for batch in batches {
            let hosts = asked.hosts.clone();
            self.emit(Event::HostsAllowed { batch, hosts });
        }
        for (other, theirs) in others {
            self.try_again_with(other, &theirs);
        }
        self.try_again_with(task, &asked)
    }

    fn try_again_with(&mut self, task: TaskKey, asked: &RefusedHosts) -> &'static str {
        self.state.session.forget_reds();
        if !asked.by_worker {
            self.recheck(task);
            return "is checked again";
        }
        let words = format!(
            "The user has allowed {}. Try again.",
            asked.hosts.join(", ")
        );
        self.answer_question(task, words)
    }

    pub(super) fn decline_hosts(
        &mut self,
        task: TaskKey,
        asked: RefusedHosts,
        text: &str,
    ) -> &'static str {
        let named = asked.hosts.join(", ");
        let (_, what) = text.split_once('\n').unwrap_or_default();
        if asked.by_checks || !self.task(task).has_model() {
            let reason = format!("The sandbox refused it {named}, and you said no.");
            self.fail(task, with_lines(&reason, what));
            return "has failed, and its work is kept";
        }

        let mut hosts = self.task(task).hosts.clone();
        hosts.declined.extend(asked.hosts);
        self.set_hosts(task, hosts);
        let words = format!("The user does not allow {named}. Work without that, or give up.");
        let message = Some(with_lines(&words, what));
        self.queue(task, Next::Continue { message });
        "goes on without the host"
    }

    fn set_hosts(&mut self, task: TaskKey, hosts: HostRecord) {
        if self.task(task).hosts != hosts {
            self.emit(Event::HostsNoted { task, hosts });
        }
    }
}
