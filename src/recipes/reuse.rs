//! What recipes know of output that may outlive a check, and of the commands that install packages.

use serde::Deserialize;

use super::Recipes;

/// Programs of the shell that look at no file but those which their arguments name.
const PLAIN_PROGRAMS: [&str; 16] = [
    ":", "[", "cat", "cd", "cp", "echo", "export", "ln", "mkdir", "mv", "printf", "rm", "set",
    "test", "touch", "true",
];

/// A folder of build output that its tool keeps true to the sources.
///
/// Its patterns are paths within it. A name may hold one `*`, and a closing slash stands for folders, none for files.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BuildCache {
    pub name: String,
    /// The manifest that lies beside it.
    pub beside: String,
    /// Its names in `{cache}`, if a recipe sends it there.
    #[serde(default)]
    pub moved_to: Vec<String>,
    /// What the tool leaves in place when its source is gone. It never outlives a check.
    #[serde(default)]
    pub products: Vec<String>,
    /// What is of no use in another worktree.
    #[serde(default)]
    pub not_copied: Vec<String>,
    /// Where built dependencies are, which even a clean tree starts with.
    #[serde(default)]
    pub dependencies: Vec<String>,
    /// Words in a check's output which suggest that those are to blame.
    #[serde(default)]
    pub signs_of_damage: Vec<String>,
    pub generated: Option<Generated>,
}

/// Where the project's own build scripts write. The tool never empties it.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Generated {
    /// The name of such a script.
    pub by: String,
    /// The dotted key in a TOML manifest whose value `{package}` stands for.
    pub package: String,
    pub paths: Vec<String>,
}

/// A command that looks for no file but the manifests and what they name, unless the project has hooked into it.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Installer {
    /// Its first words.
    pub command: String,
    /// All that it does is in the worktree, so a copy of that is as good as a run.
    #[serde(default)]
    pub copied: bool,
}

/// What is known of some shell commands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Knowledge {
    Unknown,
    /// They are all plain programs.
    Plain,
    /// They are installers, and perhaps plain programs.
    Installs,
    /// Also, what each installs may be copied.
    Copied,
}

impl Recipes {
    pub fn build_caches(&self) -> impl Iterator<Item = &BuildCache> {
        self.iter().flat_map(|recipe| &recipe.build_caches)
    }

    /// Whether a check that printed this may have met damaged dependencies.
    pub fn suggests_damage(&self, output: &str) -> bool {
        let mut signs = self.build_caches().flat_map(|cache| &cache.signs_of_damage);
        signs.any(|sign| output.contains(sign))
    }

    /// Whether a folder of this name, inside what `setup` made, is for checks to fill.
    pub fn is_bytecode_folder(&self, name: &str) -> bool {
        self.each(|recipe| &recipe.bytecode_folders)
            .any(|folder| folder == name)
    }

    /// Whether a manifest with this text has an installer run the project's own commands.
    pub fn has_install_hook(&self, manifest: &str) -> bool {
        self.each(|recipe| &recipe.install_hooks)
            .any(|hook| manifest.contains(hook))
    }

    pub fn knowledge_of(&self, commands: &[String]) -> Knowledge {
        let script = commands.join("\n").replace(">&", ">");
        if script.contains(['`', '(']) {
            return Knowledge::Unknown;
        }
        let mut used = Vec::new();
        for command in script.split([';', '&', '|', '\n']) {
            let words: Vec<_> = command
                .split_whitespace()
                .skip_while(|word| word.contains('='))
                .collect();
            if words.is_empty() || PLAIN_PROGRAMS.contains(&words[0]) {
                continue;
            }
            let mut installers = self.iter().flat_map(|recipe| &recipe.installers);
            let begins = |installer: &&Installer| {
                words.starts_with(&installer.command.split_whitespace().collect::<Vec<_>>())
            };
            match installers.find(begins) {
                Some(installer) => used.push(installer),
                None => return Knowledge::Unknown,
            }
        }
        if used.is_empty() {
            Knowledge::Plain
        } else if used.iter().all(|installer| installer.copied) {
            Knowledge::Copied
        } else {
            Knowledge::Installs
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_is_known_only_if_all_its_commands_are() {
        for (script, expected) in [
            ("npm ci", Knowledge::Copied),
            ("cd web && CI=1 npm ci --silent 2>&1", Knowledge::Copied),
            ("npm ci; uv sync --frozen", Knowledge::Installs),
            ("mkdir -p deps; cp a deps/", Knowledge::Plain),
            ("npm ci && npm run build", Knowledge::Unknown),
            ("npm cit", Knowledge::Unknown),
            ("cat gen.sh | sh", Knowledge::Unknown),
            ("echo $(./gen.sh) > out", Knowledge::Unknown),
        ] {
            let known = Recipes::default().knowledge_of(&[script.into()]);
            assert_eq!(known, expected, "{script}");
        }
    }
}
