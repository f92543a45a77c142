//! A task's change, and what it takes away from tests.

use crate::text;

const TEST_FOLDERS: [&str; 6] = ["test", "tests", "spec", "specs", "__tests__", "testdata"];
/// What gives a test away in a file that also holds other code.
const TEST_MARKS: [&str; 6] = ["assert", "debug_assert", "prop_assert", "#[test]", "#[tokio::test", "#[should_panic"];

/// Each line that a unified diff removes from an existing test, with its file. A weakened test still passes, so a
/// person should see these. Both texts are free of terminal codes.
pub fn removed_test_lines(diff: &str) -> Vec<(String, String)> {
    let (mut removed, mut path, mut in_hunk) = (Vec::new(), "", false);
    for line in diff.lines() {
        if line.starts_with("diff ") {
            in_hunk = false;
        } else if line.starts_with("@@") {
            in_hunk = true;
        } else if let Some(old) = line.strip_prefix("--- ").filter(|_| !in_hunk) {
            let old = old.trim_end_matches('\t').trim_matches('"');
            path = old.strip_prefix("a/").unwrap_or(old);
        } else if let Some(gone) = line.strip_prefix('-').map(str::trim).filter(|gone| in_hunk && !gone.is_empty())
            && (is_test_file(path) || TEST_MARKS.iter().any(|mark| gone.starts_with(mark)))
        {
            removed.push((text::visible(path), text::visible(gone)));
        }
    }
    removed
}

fn is_test_file(path: &str) -> bool {
    let (folders, name) = path.rsplit_once('/').unwrap_or(("", path));
    let stem = name.rsplit_once('.').map_or(name, |(stem, _)| stem);
    folders.split('/').any(|folder| TEST_FOLDERS.iter().any(|known| folder.eq_ignore_ascii_case(known)))
        || stem.split(['.', '_', '-']).any(|word| matches!(word, "test" | "tests" | "spec" | "conftest"))
        || ["Test", "Tests", "Spec"].iter().any(|end| stem.ends_with(end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_taken_from_tests_are_found_and_others_are_not() {
        let file =
            |path: &str, hunk: &str| format!("diff --git a b\n--- a/{path}\n+++ b/{path}\n@@ -1 +1 @@\n{hunk}\n");
        let diff = [
            file("tests/q.sql", "--- a/comment\n-\n+new"),
            file("src/lib.rs", "-let a = 1;\n-    assert_eq!(a, 1);"),
            file("web/a.spec.ts", " kept\n-expect(a).toBe(1)"),
            file("src/latest.rs", "-old"),
        ];
        let found = removed_test_lines(&diff.concat());
        let found: Vec<_> = found.iter().map(|(path, line)| format!("{path}: {line}")).collect();
        assert_eq!(
            found,
            ["tests/q.sql: -- a/comment", "src/lib.rs: assert_eq!(a, 1);", "web/a.spec.ts: expect(a).toBe(1)"]
        );
    }
}
