//! Every action, with its default keys. Bindings, hints, the help and docs/keys.md all come from here.

/// Where an action's keys work.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Anywhere,
    Composer,
    Browse,
    Card,
    Task,
    Answer,
    Review,
}

impl Scope {
    pub const ALL: [Self; 7] = [
        Self::Anywhere,
        Self::Composer,
        Self::Card,
        Self::Task,
        Self::Answer,
        Self::Review,
        Self::Browse,
    ];

    pub fn title(self) -> &'static str {
        match self {
            Self::Anywhere => "Anywhere",
            Self::Composer => "In the composer",
            Self::Browse => "Outside the composer",
            Self::Card => "On the card, once it has the focus",
            Self::Task => "On a task",
            Self::Answer => "On something that needs you",
            Self::Review => "In a review",
        }
    }
}

pub struct Entry {
    pub action: Action,
    /// As in the config's `[keys]`.
    pub name: &'static str,
    pub scope: Scope,
    pub keys: &'static str,
    /// A word for the hint line.
    pub hint: &'static str,
    pub help: &'static str,
}

macro_rules! actions {
    ($($scope:ident { $($action:ident $name:literal $keys:literal $hint:literal $help:literal)* })*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Action { $($($action,)*)* }

        /// In the order of `Action`.
        pub const TABLE: &[Entry] = &[$($(
            Entry { action: Action::$action, name: $name, scope: Scope::$scope, keys: $keys, hint: $hint, help: $help },
        )*)*];
    };
}

actions! {
    Anywhere {
        Start         "start"          "ctrl+y"       "start"      "Start the batch on the card"
        Decline       "decline"        "ctrl+n"       "decline"    "Decline the batch on the card"
        FocusNext     "focus_next"     "tab"          "focus"      "Move the focus on"
        FocusPrevious "focus_previous" "shift+tab"    "focus"      "Move the focus back"
        Inbox         "inbox"          "ctrl+o"       "inbox"      "Open all that needs you"
        Branches      "branches"       "ctrl+s"       "branches"   "Go to another branch's thread, or start one"
        History       "history"        "ctrl+r"       "history"    "List earlier batches and threads"
        Pause         "pause"          "ctrl+p"       "pause"      "Pause or resume all work"
        Meter         "meter"          "ctrl+t"       "spend"      "Break down tokens and cost"
        PageUp        "page_up"        "pageup"       "up"         "Scroll up a page"
        PageDown      "page_down"      "pagedown"     "down"       "Scroll down a page"
        Help          "help"           "? f1"         "keys"       "List every key"
        Mouse         "mouse"          "f2"           "mouse"      "Turn the mouse off or on"
        Redraw        "redraw"         "ctrl+l"       "redraw"     "Draw the screen again"
        Suspend       "suspend"        "ctrl+z"       "suspend"    "Go back to the shell until `fg`"
        Quit          "quit"           "ctrl+c"       "leave"      "Leave, when pressed twice"
    }
    Composer {
        Send          "send"           "enter"        "send"       "Send the message, or queue it"
        Newline       "newline"        "ctrl+j alt+enter shift+enter" "new line" "Start a new line"
        Interrupt     "interrupt"      "esc"          "interrupt"  "Interrupt the coordinator"
        Earlier       "earlier"        "up"           "history"    "Go up a line, or to an earlier message"
        Later         "later"          "down"         "history"    "Go down a line, or to a later message"
        EditDraft     "edit_draft"     "ctrl+g"       "editor"     "Write the message in `$EDITOR`"
    }
    Card {
        CardStart     "card_start"     "y"            "start"      "Start the batch"
        CardDecline   "card_decline"   "n"            "decline"    "Decline the batch"
        LeaveOut      "leave_out"      "space"        "leave out"  "Leave a task and its dependants out, or put it back"
        ReadPacket    "read_packet"    "enter"        "brief"      "Read the task's whole brief"
        Profile       "profile"        "p"            "profile"    "Change the task's profile"
        Budget        "budget"         "b"            "budget"     "Change the batch's budget"
        AddMissed     "add_missed"     "a"            "add files"  "Add the files that the scopes may miss"
        EditBatch     "edit_batch"     "e"            "edit"       "Edit the batch in `$EDITOR`"
        SendBack      "send_back"      "s"            "send back"  "Send the batch back with words"
    }
    Task {
        Open          "open"           "enter"        "open"       "Zoom its pane"
        Answer        "answer"         "a"            "answer"     "Answer what it needs"
        Review        "review"         "d"            "diff"       "Review its diff and evidence"
        ReviewBatch   "review_batch"   "D"            "batch diff" "Review its whole batch as one diff"
        Steer         "steer"          "s"            "steer"      "Steer its worker"
        Cancel        "cancel"         "c"            "cancel"     "Cancel it, and keep its work"
        Retry         "retry"          "r"            "retry"      "Retry it"
        RetryChecks   "retry_checks"   "R"            "recheck"    "Run its checks again, with no model call"
        Escalate      "escalate"       "e"            "escalate"   "Retry it on the stronger profile"
        Amend         "amend"          "A"            "amend"      "Change it in `$EDITOR`, and keep its work"
        OpenEditor    "open_editor"    "o"            "editor"     "Open its worktree in `$EDITOR`"
        OpenShell     "open_shell"     "!"            "shell"      "Open a shell in its worktree"
        Log           "log"            "L"            "log"        "Read its log"
        Packet        "packet"         "P"            "brief"      "Read its brief"
        Revert        "revert"         "u"            "revert"     "Revert its commit"
        Discard       "discard"        "X"            "discard"    "Discard its work"
    }
    Answer {
        First         "first"          "1"            "first"      "Give the first answer"
        Second        "second"         "2"            "second"     "Give the second answer"
        Third         "third"          "3"            "third"      "Give the third answer"
        Reject        "reject"         "x"            "reject"     "Say no"
    }
    Review {
        Comment       "comment"        "c"            "comment"    "Comment on the line, or on the lines selected"
        SendReview    "send_review"    "S"            "send"       "Send the comments as one review, and mark it reviewed"
        DropComment   "drop_comment"   "C"            "drop"       "Drop the last comment"
        Since         "since_review"   "i"            "since"      "Show only what changed since your last review, or all"
        Files         "files"          "f"            "files"      "Go to the list of files; Enter opens one"
        NextHunk      "next_hunk"      "]"            "hunk"       "Go to the next hunk"
        PreviousHunk  "previous_hunk"  "["            "hunk"       "Go to the previous hunk"
        NextFile      "next_file"      "}"            "file"       "Go to the next file"
        PreviousFile  "previous_file"  "{"            "file"       "Go to the previous file"
    }
    Browse {
        Back          "back"           "esc q"        "back"       "Close this, or go back to the composer"
        Zoom          "zoom"           "z"            "zoom"       "Give this the whole screen, or take it back"
        Up            "up"             "k up"         "up"         "Move up"
        Down          "down"           "j down"       "down"       "Move down"
        Left          "left"           "h left"       "left"       "Go to the previous task"
        Right         "right"          "l right"      "right"      "Go to the next task"
        HalfUp        "half_up"        "ctrl+u"       "up"         "Scroll up half a page"
        HalfDown      "half_down"      "ctrl+d"       "down"       "Scroll down half a page"
        Top           "top"            "g home"       "top"        "Go to the start"
        Bottom        "bottom"         "G end"        "follow"     "Go to the end, and follow it"
        Search        "search"         "/"            "search"     "Search"
        NextMatch     "next_match"     "n"            "next"       "Go to the next match"
        PreviousMatch "previous_match" "N"            "previous"   "Go to the previous match"
        Select        "select"         "v"            "select"     "Start or drop a selection of lines"
        Copy          "copy"           "y"            "copy"       "Copy the selection, the line, or what is shown"
    }
}

impl Action {
    pub fn entry(self) -> &'static Entry {
        &TABLE[self as usize]
    }
}

/// The keys of a text field, which are fixed.
pub const EDITING: [(&str, &str); 6] = [
    ("Ctrl+A, Ctrl+E", "Go to the start or end of the line"),
    ("Alt+B, Alt+F", "Go back or on a word"),
    ("Ctrl+W, Alt+D", "Delete the word before or after the caret"),
    ("Ctrl+U, Ctrl+K", "Delete to the start or end of the line"),
    ("Ctrl+_", "Undo a deletion, a paste or a completion"),
    ("@", "Complete a path; Tab takes the choice"),
];
