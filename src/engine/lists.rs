//! A Markdown task list as a batch.

use super::intake::{Draft, Intake};
use crate::error::Result;
use crate::plan::file::{PlanFile, Problem};
use crate::store::plan_text::PlanText;
use crate::tasklist::TaskList;

pub fn draft(intake: &mut Intake, text: &PlanText, only: &[String], again: bool) -> Result<Draft> {
    let files: Vec<_> = text.files.iter().map(|file| (file.name.clone(), file.text.clone().into_bytes())).collect();
    let list = TaskList::read(&text.name, &files)?;
    let selection = list.select(only, |_| again)?;
    intake.header.warnings.extend(list.warnings.into_iter().chain(selection.left_out));
    let in_repository = |name: &str| {
        let path = &text.files.iter().find(|file| file.name == name)?.path;
        Some(path.strip_prefix(&intake.repo.checkout).ok()?.to_str()?.to_owned())
    };
    let lists = selection.entries.iter().map(|entry| in_repository(&entry.file)).collect();
    let places: Vec<_> = selection.entries.iter().map(|entry| entry.place()).collect();
    let place = Box::new(move |problem: Problem| match problem.place {
        Some((index, _)) => problem.error.at(&places[index]),
        None => problem.error,
    });
    let plan =
        PlanFile { tasks: selection.entries.into_iter().map(|entry| entry.packet).collect(), ..PlanFile::default() };
    Ok(Draft { plan, lists, place, unscoped: true, only: Vec::new(), again })
}
