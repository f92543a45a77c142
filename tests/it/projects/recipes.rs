//! Recipes, and what `init` makes of a project with them.

mod members;
mod overriding;
mod setups;

use crate::support::project::{Project, task};

impl Project {
    /// Runs `init`, and commits what it wrote. Gives what it said.
    #[track_caller]
    fn init_and_commit(&self) -> String {
        let said = self.fanout(&["init"]).ok().text();
        self.commit(&[("fanout.toml", &self.read("fanout.toml"))]);
        said
    }

    /// With the checks that `init` wrote, a blank line in `path` lands, and a change of its 42 doesn't.
    #[track_caller]
    fn assert_checks_judge(&self, path: &str) {
        let name = path.replace(|c: char| !c.is_ascii_lowercase(), "");
        let sound = format!("sound-{name}");
        let ran = self.run(&task(&sound, path, &format!("echo >> {path}")));
        assert_eq!(ran.task(&sound)["state"], "landed", "{ran}");

        let broken = format!("broken-{name}");
        let change = format!("sed -i.old s/42/41/ {path} && rm {path}.old");
        let ran = self.run(&task(&broken, path, &change));
        assert_eq!(ran.task(&broken)["state"], "failed", "{ran}");
        assert!(!ran.reason(&broken).contains("setup"), "{ran}");
    }
}
