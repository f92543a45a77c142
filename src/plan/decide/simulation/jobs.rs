//! How the world's jobs end, and what must be true of a slice that lands.

use super::*;

impl World {
    /// No two are alike, so the word for one can't stand for another.
    fn flags(&mut self, path: &str) -> Vec<Flag> {
        if !self.trouble(8) {
            return Vec::new();
        }
        let concern = Concern::Copy {
            of: self.commit().0,
        };
        vec![Flag {
            path: path.into(),
            concern,
        }]
    }

    fn work(&mut self, task: &Task) -> Option<Work> {
        let own = task.spec.packet.write[0]
            .replace('*', "m")
            .trim_end_matches('/')
            .to_owned()
            + "/f";
        let path = if self.trouble(8) {
            SCOPES[self.rng.usize(..2) * 2].to_owned() + "stray"
        } else {
            own.replace(".rs/f", ".rs")
        };
        let flags = self.flags(&path);
        let changes = vec![Change {
            path,
            kind: ChangeKind::Added,
        }];
        Some(Work {
            base: self.tip.clone(),
            commit: self.commit(),
            changes,
            flags,
        })
        .filter(|_| !self.trouble(12))
    }

    fn land(&mut self, task: &Task, commit: Oid) -> Landing {
        if task.candidate.as_ref().unwrap().parent != self.tip {
            return Landing::Moved(self.tip.clone());
        } else if self.trouble(10) {
            return Landing::Obstructed("edits".into());
        }
        assert_eq!(task.phase, Phase::Landing);
        let mut checks = [task.spec.checks.as_slice(), &task.spec.packet.verify].concat();
        let is_in_a = task.changes().any(|change| change.path.starts_with("a/"));
        if is_in_a && !self.settings.verify.is_empty() {
            checks.push(PATH_CHECK.into());
            self.seen.insert("path check");
        }
        let is_checked = !checks.is_empty();
        let host = &self.named_hosts[&commit];
        if host.remote().is_some() {
            self.seen.insert("landed from a host");
        }
        let marked_red = &self.marked_red[&commit];
        for check in checks {
            if marked_red.contains(&check) {
                let is_red = |on: &Oid| self.red.contains(&(on.clone(), check.clone()));
                assert!(
                    self.waived.contains(&task.key) && is_red(&commit) && is_red(&self.tip),
                    "it landed red without a person, or on a branch that was not"
                );
                self.seen.insert("landed red");
            } else {
                assert!(
                    self.green.contains(&(commit.clone(), check, host.clone())),
                    "it landed on a tree that was not checked, or not where it says"
                );
            }
        }
        assert!(
            !self.superseded.contains(task.id()) || self.state.successors(task).is_empty(),
            "it landed beside the task that replaced it"
        );
        assert!(
            is_checked && !self.settings.hold || self.released.contains(&task.key),
            "it landed without a person"
        );
        assert!(
            task.changes()
                .all(|change| task.scope.contains(&change.path)),
            "a stray landed"
        );
        assert!(
            self.flagged[&commit]
                .iter()
                .all(|flag| self.widened.contains(&flag.sentence())),
            "a flagged file landed unseen"
        );
        assert!(
            self.landed
                .insert(task.id().into(), commit.clone())
                .is_none(),
            "it landed twice"
        );
        self.tip = commit.clone();
        Landing::Landed(commit)
    }

    /// The move may take all the slices that are landing, or only the first.
    pub(super) fn move_branch(&mut self) -> Vec<(TaskKey, Landing)> {
        let (mut landings, mut together) = (Vec::new(), true);
        for task in self.state.landing_on("main").cloned().collect::<Vec<_>>() {
            let landing = if together {
                self.land(&task, task.slice().unwrap().1.clone())
            } else {
                Landing::Behind
            };
            together &= matches!(landing, Landing::Landed(_));
            self.most_together = self
                .most_together
                .max(landings.len() + usize::from(together));
            together &= !self.trouble(4);
            landings.push((task.key, landing));
        }
        landings
    }

    /// A check that has been red on the branch or on this commit is likely to be so again.
    fn check(
        &mut self,
        task: &Task,
        commit: &Oid,
        commands: Vec<String>,
        is_red: bool,
        host: HostName,
    ) -> Checked {
        let is_red = is_red || self.is_branch_red && !self.calm;
        let mut checked = Checked {
            host: host.clone(),
            ..Checked::default()
        };
        for command in commands {
            let was_red = |on: &Oid| self.red.contains(&(on.clone(), command.clone()));
            let was_red = was_red(commit) || was_red(&self.tip);
            let is_red = is_red || self.trouble(3) || was_red && self.trouble(2);
            checked
                .runs
                .push(check_run(&command, commit, &host, is_red));
            if !is_red {
                self.green.insert((commit.clone(), command, host.clone()));
                continue;
            }

            self.red.insert((commit.clone(), command.clone()));
            let machine = MachineFault {
                cause: "A program is missing.".into(),
                is_certain: self.trouble(2),
            };
            checked.doubts = Doubts {
                crowded: !self.state.runs_alone(task, &command) && self.trouble(4),
                among_its_like: false,
                lacks_output: self.trouble(8),
                machine: self.trouble(10).then_some(machine),
            };
            checked.fault = Some(Fault::Red {
                command,
                how: "failed".into(),
                lines: String::new(),
                already: false,
            });
            break;
        }
        checked
    }

    pub(super) fn finish_job(&mut self) {
        let Some(key) = self
            .rng
            .choice(self.running.keys().copied().collect::<Vec<_>>())
        else {
            return;
        };
        let ((job, stale), task) = (
            self.running.remove(&key).unwrap(),
            self.state.tasks[&key].clone(),
        );
        let done = match job {
            _ if !stale && self.trouble(60) => JobOutcome::Crashed("a panic".into()),
            Job::Work { turn, .. } => {
                let troubles = [
                    Outcome::Asked,
                    Outcome::GaveUp,
                    Outcome::Stuck,
                    Outcome::Failed,
                    Outcome::NotSetUp,
                    Outcome::ProviderStopped,
                ];
                let outcome = if self.trouble(5) {
                    troubles[self.rng.usize(..troubles.len())]
                } else {
                    Outcome::Done
                }("said".into());
                let outcome = if stale && self.rng.bool() {
                    Outcome::Stopped
                } else if task.has_model() && self.trouble(6) {
                    let path = *self.rng.choice(&["a/x", "b/z", "e", CONFIG_FILE]).unwrap();
                    Outcome::WantsScope {
                        paths: vec![path.into()],
                        reason: "It needs that.".into(),
                    }
                } else {
                    outcome
                };
                JobOutcome::Worked(
                    Worked {
                        ignored: Vec::new(),
                        turn,
                        outcome,
                        profile: task.profile().into(),
                    },
                    self.work(&task).map_or(Left::NoChange, Left::Work),
                )
            }
            Job::Build {
                parent,
                on_tip: true,
                ..
            } if parent != self.tip => {
                return drop(self.give(Input::Tip {
                    branch: "main".into(),
                    from: parent,
                    to: self.tip.clone(),
                }));
            }
            Job::Build {
                work, parent, host, ..
            } => {
                let faults = [
                    Fault::Conflict(vec!["lock".into()]),
                    Fault::Hook("no".into()),
                    Fault::Empty,
                    Fault::Unsigned("no".into()),
                    Fault::Message("no".into()),
                    Fault::Branch("no".into()),
                ];
                let built = if self.trouble(8) {
                    Err(faults[self.rng.usize(..faults.len())].clone())
                } else {
                    let mut flags = Vec::new();
                    let commit = self.commit();
                    if self.bad.contains(task.id()) || self.tainted.contains(&parent) {
                        self.tainted.insert(commit.clone());
                    }
                    flags.extend(task.work.iter().flat_map(|work| work.flags.clone()));
                    // A hook may add to it.
                    flags.extend(self.flags("hooked"));
                    flags.retain(|flag| !task.dropped.contains(&flag.path));
                    self.flagged.insert(commit.clone(), flags.clone());
                    self.marked_red.insert(commit.clone(), task.waived.clone());
                    self.named_hosts.insert(commit.clone(), host.clone());
                    Ok(Built {
                        host,
                        commit,
                        flags,
                        ..Built::default()
                    })
                };
                JobOutcome::Built {
                    work,
                    parent,
                    built,
                }
            }
            // The engine drops what a cancelled job has found.
            Job::Check { .. } | Job::CheckParent { .. } if stale && self.was_troubled => {
                return self.reconcile();
            }
            Job::Check {
                commit,
                commands,
                round,
                clean,
                host,
                ..
            } => {
                let is_stale = !clean && self.stale.contains(task.id());
                assert!(
                    round == 0
                        || self.was_troubled
                        || self.bad.contains(task.id())
                        || self.stale.contains(task.id()),
                    "a good slice was run again"
                );
                let reruns = if !self.was_troubled {
                    (self.settings.check_retries as usize)
                        .max(self.stale.contains(task.id()).into())
                } else {
                    8
                };
                assert!(round <= reruns, "it was run again too often");
                let is_red = self.tainted.contains(&commit) || is_stale;
                let mut checked = self.check(&task, &commit, commands, is_red, host);
                if is_stale {
                    checked.reuse = Reuse::Named;
                }
                self.check_runs += 1;
                JobOutcome::Checked { commit, checked }
            }
            Job::CheckParent {
                commit,
                parent,
                commands,
                host,
            } => {
                let doubts = task.candidate.as_ref().map(|built| &built.doubts);
                assert!(
                    stale
                        || doubts.is_some_and(|doubts| doubts.machine.is_some())
                        || !task.spec.packet.verify.contains(commands.last().unwrap()),
                    "a task's own check was run without its change"
                );
                self.parent_runs += 1;
                let is_red = self.trouble(2);
                JobOutcome::ParentChecked {
                    checked: self.check(&task, &parent, commands, is_red, host),
                    commit,
                    parent,
                }
            }
            Job::Review { work } => {
                let verdict = if self.trouble(3) {
                    Verdict::RequestChanges
                } else {
                    Verdict::Approve
                };
                JobOutcome::Reviewed {
                    work,
                    review: Review {
                        verdict,
                        findings: String::new(),
                    },
                }
            }
            Job::Land { .. } => {
                for (task, landing) in self.move_branch() {
                    self.decide(Input::Done(task, JobOutcome::Landing(landing)))
                        .unwrap();
                }
                self.wake_coordinator();
                return self.reconcile();
            }
            Job::Await => JobOutcome::Unobstructed,
        };
        self.give(Input::Done(key, done)).unwrap();
    }
}
