//! What an engine and a runner say to each other. Both are the same version of fanout.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::files::{Area, Listing, Stamp};
use super::wire::FileId;
use crate::agent::ToolOrder;
use crate::config::RunnerConfig;
use crate::error::{Error, Result};
use crate::executor::{Answer, JobEvent, JobResult, JobSpec, RequestId};
use crate::git::Setting;
use crate::plan::id::Oid;
use crate::process::Env;

/// A call, a job or a lock, among those of one link.
pub type Id = u64;

/// The path of a submodule, or nothing for the repository itself.
pub type StoreName = String;

/// From the engine.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Calls are answered one at a time, in order.
    Call(Id, Call),
    Start {
        job: Id,
        context: usize,
        spec: Box<JobSpec>,
    },
    Job(Id, JobOrder),
    Locked(Id),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum JobOrder {
    Cancel,
    Pause(bool),
    Steered,
    Answer(RequestId, Answer),
    Tools(ToolOrder),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Call {
    /// Gives `Facts`, and writes nothing.
    Examine {
        programs: Vec<String>,
    },
    /// Gives the guards of the strict sandbox that don't hold there.
    MissingGuards {
        may_mount: bool,
    },
    /// Makes or takes up the host's copy of the repository. Gives whether it has a worktree.
    Open(Opening),
    /// Gives some commits of which the store has the whole history.
    Tips(StoreName),
    /// Gives what the tags and remote-tracking branches of the last context led to.
    Refs,
    Unpack {
        store: StoreName,
        pack: FileId,
        tips: Vec<Oid>,
    },
    /// Gives the names of those that the host lacks, or has otherwise.
    Lacking(Area, Listing),
    Put(Area, Vec<(String, Stamp, FileId)>),
    /// What the jobs of one batch work with.
    Context(usize, Box<Supplies>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Opening {
    /// Tells this clone from any other that uses the host.
    pub clone: String,
    pub host: String,
    pub checkout_name: String,
    pub object_format: String,
    pub shallow: Option<String>,
    pub keep_days: u64,
    pub min_free_memory_mb: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Supplies {
    pub config: RunnerConfig,
    /// What `pass_env` names.
    pub env: Env,
    pub git_settings: Vec<Setting>,
    /// Files of the git directory, by their paths there.
    pub git_files: BTreeMap<String, String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Facts {
    pub platform: String,
    pub cores: usize,
    pub free_memory_mb: Option<u64>,
    /// As `git version` printed it.
    pub git: Option<String>,
    /// Why commands can't be confined there.
    pub no_sandbox: Option<String>,
    pub missing_programs: Vec<String>,
}

/// From the runner.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Reply(Id, Result<Value>),
    Job(Id, Box<JobReport>),
    Lock(Id, String),
    /// It no longer holds the lock, or no longer waits for it.
    Unlock(Id),
    ShortOfMemory(bool),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum JobReport {
    Event(JobEvent),
    /// A worker's files as they are now.
    Progress(Parcel),
    Ended {
        result: JobResult,
        work: Option<Parcel>,
        /// One for each run of a check.
        logs: Vec<Option<FileId>>,
    },
    /// The runner failed the job, and can go on with others.
    Failed(Error),
}

/// A commit whose tree is a worker's files, with all that it needs beyond the job's own commit and earlier parcels.
#[derive(Debug, Serialize, Deserialize)]
pub struct Parcel {
    pub commit: Oid,
    pub packs: Vec<(StoreName, FileId)>,
    pub lfs_objects: Vec<FileId>,
}
