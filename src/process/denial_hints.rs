//! What a confined command's output is told when it seems to have failed because of the sandbox.

/// How each line begins that the sandbox adds to a command's output.
pub const NOTE: &str = "The sandbox ";

const DENIAL_HINT: &str = "The sandbox allows writes only in the worktree, $TMPDIR and package caches. Add another \
                               folder to `sandbox.writable` in the user config, or put HOME=$TMPDIR before the command.";

const HIDDEN_HINT: &str = "The sandbox is strict, so credentials, other processes and their sockets are out of reach. \
                           `sandbox.readable` in the user config opens a file or a socket.";

const NETWORK_HINT: &str = "The sandbox is strict, so other hosts are reached only through $HTTPS_PROXY, and a local service \
                            only if `sandbox.allow_hosts` in the user config has it, as in \"127.0.0.1:5432\", or \
                            `sandbox.readable` its socket.";

/// In a user namespace root's files seem to be nobody's, and ssh refuses to include one.
const OWNER_HINT: &str = "ssh does not trust the system's files while /tmp is private. Set `sandbox.private_tmp = false` \
                          in the user config.";

/// A line to add to the output of a confined command that failed, if a write seems to have been denied.
pub fn denial_hint(output: &str) -> Option<&'static str> {
    let output = output.to_lowercase();
    if output.contains("bad owner or permissions on /etc/") {
        return Some(OWNER_HINT);
    }
    let signs = [
        "permission denied",
        "eacces",
        "operation not permitted",
        "read-only file system",
    ];
    let is_denied = signs.iter().any(|sign| output.contains(sign));
    is_denied.then_some(DENIAL_HINT)
}

/// The same, of what only the strict level denies.
pub(super) fn strict_hint(output: &str) -> Option<&'static str> {
    let lower = output.to_lowercase();
    let signs = [
        "connection refused",
        "econnrefused",
        "couldn't connect to",
        "could not connect to",
        "network is unreachable",
        "could not resolve host",
        "failure in name resolution",
        "eai_again",
    ];
    if signs.iter().any(|sign| lower.contains(sign)) {
        return Some(NETWORK_HINT);
    }
    denial_hint(output).map(|_| HIDDEN_HINT)
}
