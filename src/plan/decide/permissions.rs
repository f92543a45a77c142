//! An agent's or the coordinator's request for a permission. It waits for the answer, unless that would hold up a
//! batch that was left to itself.

use super::{Reply, Said, Step};
use crate::plan::batch::{Ask, By, Request};
use crate::plan::event::Event;
use crate::plan::id::TaskKey;
use crate::plan::task::{Next, Phase};

impl Step<'_> {
    pub(super) fn permit(&mut self, task: TaskKey, text: String) -> Reply {
        let own = self.state.tasks.get(&task);
        let Some(own) = own.filter(|own| own.phase == Phase::Working) else {
            return Reply::Nothing;
        };
        if own.permitted.as_ref() == Some(&text) {
            self.emit(Event::Permitted { task, what: None });
            return Reply::Permitted;
        }
        self.ask(Ask::Permission, Some(task), text);
        self.state
            .requests
            .last()
            .map_or(Reply::Nothing, |request| Reply::Asked(request.id.clone()))
    }

    /// The coordinator's request has no task, and ends with its turn.
    pub(super) fn permit_in_turn(&mut self, branch: String, text: String) -> Reply {
        self.ask(Ask::Permission, None, text);
        let Some(request) = self.state.requests.last() else {
            return Reply::Nothing;
        };
        let id = request.id.clone();
        self.state.session.asking.insert(id.clone(), branch);
        Reply::Asked(id)
    }

    /// Those of one branch's thread, or of all.
    pub(super) fn close_turn_requests(&mut self, branch: Option<&str>) {
        let state = &*self.state;
        let open = state.requests.iter().filter(|request| {
            request.is_the_coordinators()
                && (branch.is_none() || state.branch_of_request(request) == branch)
        });
        for request in open.map(|request| request.id.clone()).collect::<Vec<_>>() {
            self.emit(Event::Closed { request });
        }
        let asking = &mut self.state.session.asking;
        asking.retain(|_, own| branch.is_some_and(|branch| own != branch));
    }

    pub(super) fn answer_coordinator(&mut self, by: By, request: String, allows: bool) -> Said {
        let (action, said) = if allows {
            self.effects.permitted = Some(request.clone());
            ("approve", "The coordinator has the permission.")
        } else {
            ("reject", "The coordinator goes on without the permission.")
        };
        self.record(
            by,
            action,
            format!("coordinator: permission request {request}"),
        );
        self.emit(Event::Closed { request });
        Said {
            text: said.into(),
            ..Said::default()
        }
    }

    /// Frees a waiting agent's slot and scope, if nothing else can move. True if it did.
    pub(super) fn stop_waiting_agent(&mut self) -> bool {
        let state = &*self.state;
        let is_unattended = |request: &&Request| {
            let batch = state
                .batch_of_request(request)
                .map(|id| &state.batches[&id]);
            request.ask == Ask::Permission
                && batch.is_some_and(|batch| {
                    batch.approved_by() == Some(By::Yes) && batch.settings.widens_freely()
                })
        };
        let Some(request) = state.requests.iter().find(is_unattended) else {
            return false;
        };
        let holds_up_others = !state.paused
            && state.is_idle()
            && state.open_tasks().any(|task| state.is_moving(task));
        match request.task {
            Some(task) if holds_up_others => {
                self.need_person(task, Ask::LatePermission, request.text.clone());
                true
            }
            _ => false,
        }
    }

    pub(super) fn answer_late(
        &mut self,
        task: TaskKey,
        what: String,
        allows: bool,
    ) -> &'static str {
        let (verdict, said) = if allows {
            ("allows it, so do exactly that again", "has the permission")
        } else {
            (
                "declines it, so work without it",
                "goes on without the permission",
            )
        };
        let message = Some(format!(
            "You were stopped at this request: {what}\nThe user {verdict}."
        ));
        if allows {
            self.emit(Event::Permitted {
                task,
                what: Some(what),
            });
        }
        self.queue(task, Next::Continue { message });
        said
    }
}
