//! What people and models do to a plan while it runs.

use super::*;

impl World {
    pub(super) fn answer(&mut self, by: By) {
        let Some(request) = self.rng.choice(self.state.requests.clone()) else {
            return;
        };
        if self.rng.u8(..5) == 0 {
            return drop(self.give(Input::Reject(by, request.id, None)));
        }
        let choice = *self.rng.choice(request.ask.choices()).unwrap();
        let _ = self.say_yes(by, request, choice);
    }

    fn say_yes(&mut self, by: By, request: Request, choice: &str) -> Result<Reply> {
        if let Some(task) = request.task
            && by.is_person()
        {
            match choice {
                "widen" => self.widened += &request.text,
                "land" => self.released.extend([task]),
                "accept" => self.accepted.extend([self.state.tasks[&task].id().into()]),
                _ => {}
            }
        }
        let answer = Answer {
            request: request.id,
            choice: Some(choice.into()),
            ..Answer::default()
        };
        self.give(Input::Approve(by, answer, self.offer()))
    }

    fn amend(&mut self, by: By, task: TaskKey, change: impl FnOnce(&mut Packet)) -> Result<Reply> {
        let own = self.state.task(task)?;
        let mut spec = Spec {
            packet: own.current_packet(),
            ..own.spec.clone()
        };
        change(&mut spec.packet);
        let before = (own.scope.clone(), own.spec.packet.verify.clone());
        self.amended.insert(own.id().into());

        let proposal = self.proposal(vec![Entry {
            spec,
            ..Entry::default()
        }]);
        let reply = self.give(Input::Amend(by, task, Box::new(proposal), self.offer()));
        if let Some(own) = self.state.tasks.get(&task)
            && !by.is_person()
        {
            let (scope, verify) = before;
            let is_wider = ["a/x/f", "a/y", "b/y", "B/y/f", "c/m.rs", "d/f"]
                .iter()
                .any(|path| own.scope.contains(path) && !scope.contains(path));
            assert!(
                own.spec.packet.verify == verify && (!is_wider || self.settings.widens_freely()),
                "a model changed a scope or a check with no card"
            );
        }
        reply
    }

    fn amend_at_random(&mut self, by: By, task: TaskKey) {
        let other = self.some_id();
        let scope = SCOPES[self.rng.usize(..SCOPES.len())];
        let what = self.rng.u8(..5);
        let _ = self.amend(by, task, |packet| match what {
            0 => packet.goal += ", otherwise",
            1 => packet.write.0.push(scope.into()),
            2 => packet.write.0 = vec![scope.into()],
            3 => packet.verify.0.push("check more".into()),
            _ => packet.after.0 = vec![other],
        });
    }

    /// The plan is rewritten to match, as intake does when it is read again.
    fn replace(&mut self, id: &str) {
        let is_open =
            |task: &Task| task.approved && !task.phase.is_success() && task.phase != Phase::Landing;
        let is_only = self.state.requests.iter().all(|card| card.task.is_some());
        if !self.state.find(id).is_ok_and(is_open) || !is_only {
            return;
        }
        let at = self.entries.iter().position(|it| it.spec.packet.id == id);
        let old = self.entries.remove(at.unwrap());
        let parts: Vec<_> = (0..self.rng.usize(1..3))
            .map(|n| {
                let mut part = old.clone();
                part.spec.packet.id = format!("{id}-{n}");
                part.spec.packet.replaces = Some(id.into());
                part
            })
            .collect();
        for Entry { spec, .. } in &mut self.entries {
            let after = &mut spec.packet.after.0;
            if after.iter().any(|need| need == id) {
                after.retain(|need| need != id);
                after.extend(parts.iter().map(|part| part.spec.packet.id.clone()));
            }
        }
        self.entries.extend(parts.clone());
        let proposal = Box::new(self.proposal(parts));
        self.give(Input::Propose(By::Yes, proposal)).unwrap();
    }

    fn some_id(&mut self) -> String {
        let entry = self.rng.choice(&self.entries).unwrap();
        entry.spec.packet.id.clone()
    }

    /// Does what a person does who types this command.
    pub(super) fn type_command(&mut self, command: &str) -> Result<Reply> {
        let words: Vec<_> = command.split(' ').collect();
        let key = |world: &Self, id: &str| world.state.find(id).map(|task| task.key);
        let (task, command) = match words[..] {
            ["fanout", "resume"] => {
                return self.give(Input::Resume {
                    by: By::Cli,
                    budget: None,
                    offer: self.offer(),
                });
            }
            ["fanout", "approve", id, ref flags @ ..] => {
                let request = self.state.request(id)?.clone();
                let choice = match flags {
                    [] => request.ask.choices()[0],
                    [_, choices] => choices.trim_matches('\'').split('|').next().unwrap(),
                    _ => panic!("{command}"),
                };
                return self.say_yes(By::Cli, request, choice);
            }
            ["fanout", "amend", ref flags @ .., id] => {
                let after = flags
                    .iter()
                    .map(|flag| flag.strip_prefix("--after=").unwrap());
                let after = after.filter(|id| !id.is_empty()).collect();
                return self.amend(By::Cli, key(self, id)?, |packet| packet.after = after);
            }
            ["fanout", "steer", id, words] => (id, TaskCommand::Steer(words.into())),
            ["fanout", "retry", id] => (id, TaskCommand::Retry(Retry::Again)),
            ["fanout", "retry", "--checks", id] => (id, TaskCommand::Retry(Retry::Checks)),
            _ => panic!("nobody could type {command}"),
        };
        let task = key(self, task)?;
        self.give(Input::Command(By::Cli, task, command, self.offer()))
    }

    /// Types `land` for a task that a red branch has stopped, or else for `other`.
    pub(super) fn land_red(&mut self, by: By, other: TaskKey) {
        let stopped = self.state.waiting_for_mend("main").next();
        let task = stopped.map_or(other, |stopped| stopped.key);
        if by.is_person() {
            self.waived.insert(task);
            self.released.insert(task);
        }
        let _ = self.give(Input::Command(by, task, TaskCommand::Land, self.offer()));
    }

    pub(super) fn interfere(&mut self) {
        let id = self.some_id();
        // Now and then the key is of a task that is gone.
        let task = self
            .state
            .find(&id)
            .map_or(TaskKey::default(), |task| task.key);
        let task = if self.trouble(20) {
            TaskKey(u64::MAX)
        } else {
            task
        };
        let by = [By::Cli, By::Cli, By::Yes, By::Supervisor][self.rng.usize(..4)];
        let command = match self.rng.u8(..19) {
            0 | 1 => TaskCommand::Cancel,
            2 | 3 => TaskCommand::Retry(
                [Retry::Again, Retry::Checks, Retry::Escalate][self.rng.usize(..3)],
            ),
            4 => TaskCommand::Steer("Otherwise".into()),
            5 => TaskCommand::Discard,
            6 if self.rng.bool() => return self.resume(),
            6 => return drop(self.give(Input::Pause(by))),
            7 => return self.tip = self.commit(),
            8 => return self.propose(),
            9 => {
                let _ = self.give(Input::HostRefused(task, "a.test".into()));
                return drop(self.give(Input::Permit(task, "May I?".into())));
            }
            10..=12 => return self.amend_at_random(by, task),
            13 => return self.replace(&id),
            14 | 15 => return self.land_red(by, task),
            _ => return self.answer(by),
        };
        let is_known = self.state.tasks.contains_key(&task);
        let reply = self.give(Input::Command(by, task, command, self.offer()));
        assert!(
            is_known || reply.is_err(),
            "a task that is gone took a command"
        );
    }
}

#[test]
fn an_amendment_on_offer_does_not_stand_for_its_task() {
    let mut world = World::new(0, true);
    world.propose();
    let task = world.state.find("t0").unwrap().key;
    let add_check = |packet: &mut Packet| packet.verify.0.push("check more".into());
    world.amend(By::Supervisor, task, add_check).unwrap();

    let state = &world.state;
    let newest = &state.tasks[&state.last_task];
    assert!(newest.id() == "t0" && state.is_only_offered(newest));
    assert_eq!(state.find("t0").unwrap().key, task);
    assert_eq!(state.find_on("main", "t0").unwrap().key, task);
    assert_eq!(state.keys_by_id("main")["t0"], task);
}

#[test]
fn a_refused_retry_keeps_the_hosts_that_a_person_is_yet_to_be_asked_about() {
    let mut world = World::new(0, true);
    for entry in &mut world.entries {
        entry.spec.packet.irreversible = true;
    }
    world.propose();
    let task = *world.running.keys().next().unwrap();
    world
        .give(Input::HostRefused(task, "a.test".into()))
        .unwrap();
    world.give(Input::Permit(task, "May I?".into())).unwrap();

    let retry = TaskCommand::Retry(Retry::Again);
    let reply = world.give(Input::Command(By::Supervisor, task, retry, world.offer()));
    assert!(reply.unwrap_err().message.contains("only by a person"));
    assert_eq!(world.state.tasks[&task].hosts.open.hosts, ["a.test"]);
}
