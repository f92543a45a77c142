//! The remote's copy of `fanout/state`. What connects is called only where the user has set `push`.
//! Nothing here moves a branch of the user's.

use crate::error::{Error, Result};
use crate::git::{Repo, STATE_BRANCH, is_in_the_way_of_state_branch};
use crate::plan::id::Oid;
use crate::text;

pub(super) fn tracking_ref(remote: &str, branch: &str) -> String {
    format!("refs/remotes/{remote}/{branch}")
}

/// Fetches the target branch and the commits of the state branch, if the remote has moved them. Gives the tip of the
/// state branch if it is news, and leaves it to the caller to `track` that.
pub async fn fetch_news(repo: &Repo, remote: &str, target: &str) -> Result<Option<Oid>> {
    let theirs = repo.remote_tips(remote, &[STATE_BRANCH, target]).await?;
    let ours = repo
        .ref_tips(&[
            &tracking_ref(remote, STATE_BRANCH),
            &tracking_ref(remote, target),
        ])
        .await?;
    let news = |branch: &str| {
        let known = ours.get(&tracking_ref(remote, branch));
        theirs.get(branch).filter(|tip| Some(*tip) != known)
    };

    if news(STATE_BRANCH).is_some() {
        repo.fetch(remote, &format!("refs/heads/{STATE_BRANCH}"))
            .await?;
    }
    if news(target).is_some() {
        fetch(repo, remote, target).await?;
    }
    Ok(news(STATE_BRANCH).cloned())
}

/// Brings the remote-tracking ref of one branch up to date.
pub(super) async fn fetch(repo: &Repo, remote: &str, branch: &str) -> Result<()> {
    let refspec = format!("+refs/heads/{branch}:{}", tracking_ref(remote, branch));
    repo.fetch(remote, &refspec).await
}

/// Notes where the remote's state branch is. A failure costs only a later fetch.
pub async fn track(repo: &Repo, remote: &str, tip: &Oid) {
    let name = tracking_ref(remote, STATE_BRANCH);
    let update = repo.git(["update-ref", &name, tip.as_str()]);
    let _ = update.without_hooks().run().await;
}

/// Asks the remote for a branch beside which git can't make the state branch there. The message has the way on.
pub(super) async fn obstacle(repo: &Repo, remote: &str) -> Option<Error> {
    let below = format!("{STATE_BRANCH}/*");
    let tips = repo.remote_tips(remote, &["fanout", &below]).await.ok()?;
    let other = tips
        .keys()
        .find(|name| is_in_the_way_of_state_branch(name))?;
    Some(Error::new(no_room(remote, other).full()))
}

/// The same question, put to the remote-tracking refs. It makes no connection.
pub(super) async fn check_room_as_fetched(repo: &Repo, remote: &str) -> Result<()> {
    let tips = repo.ref_tips(&[&tracking_ref(remote, "fanout")]).await?;
    let prefix = tracking_ref(remote, "");
    let mut branches = tips.keys().filter_map(|name| name.strip_prefix(&prefix));
    match branches.find(|name| is_in_the_way_of_state_branch(name)) {
        Some(other) => Err(no_room(remote, other)),
        None => Ok(()),
    }
}

fn no_room(remote: &str, other: &str) -> Error {
    let other = text::visible(other);
    let error = Error::refused(format!(
        "git can't make the branch `{STATE_BRANCH}` on {remote} while `{other}` exists there"
    ));
    error.hint(format!(
        "Rename `{other}` on {remote}, then run `git fetch --prune` and `fanout resume`."
    ))
}
