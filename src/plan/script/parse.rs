//! The shape of a shell script, as far as it decides the exit status.

use std::ops::Range;

use super::tokens::{self, Kind, Token};

const MAX_DEPTH: usize = 32;
const LIST_ENDS: [&str; 7] = ["}", "then", "elif", "else", "fi", "do", "done"];

/// Pipelines joined by `&&` and `||`. There is at least one.
#[derive(Debug)]
pub struct Statement {
    pub pipelines: Vec<Pipeline>,
    pub in_background: bool,
}

#[derive(Debug)]
pub struct Pipeline {
    /// It runs only if what stands before it has failed.
    pub is_fallback: bool,
    pub is_negated: bool,
    /// There is at least one.
    pub stages: Vec<Stage>,
    pub span: Range<usize>,
}

#[derive(Debug)]
pub struct Stage {
    pub form: Form,
    pub span: Range<usize>,
    /// Its standard output goes to a file.
    pub saves_output: bool,
}

#[derive(Debug)]
pub enum Form {
    Command(Vec<String>),
    /// In braces or parentheses.
    Group(Vec<Statement>),
    If {
        conditions: Vec<Statement>,
        branches: Vec<Vec<Statement>>,
    },
    Loop(Vec<Statement>),
    /// A `case`, or the definition of a function.
    Other,
}

struct Parser<'a> {
    text: &'a str,
    tokens: Vec<Token>,
    at: usize,
    depth: usize,
}

/// `None` for what `sh` would refuse, and for the little that it takes and this does not.
pub fn parse(text: &str) -> Option<Vec<Statement>> {
    let mut parser = Parser {
        text,
        tokens: tokens::split(text)?,
        at: 0,
        depth: 0,
    };
    let statements = parser.list()?;
    (parser.at == parser.tokens.len()).then_some(statements)
}

impl<'a> Parser<'a> {
    /// The next token as it was written, so that a quoted `'done'` is no keyword.
    fn peek(&self) -> Option<&'a str> {
        Some(&self.text[self.tokens.get(self.at)?.span.clone()])
    }

    fn take(&mut self, token: &str) -> bool {
        let is_next = self.peek() == Some(token);
        if is_next {
            self.at += 1;
        }
        is_next
    }

    fn expect(&mut self, token: &str) -> Option<()> {
        self.take(token).then_some(())
    }

    fn skip_newlines(&mut self) {
        while self.take("\n") {}
    }

    fn span_from(&self, first: usize) -> Range<usize> {
        self.tokens[first].span.start..self.tokens[self.at - 1].span.end
    }

    fn list(&mut self) -> Option<Vec<Statement>> {
        let mut statements = Vec::new();
        loop {
            self.skip_newlines();
            let has_ended = self
                .peek()
                .is_none_or(|next| next == ")" || LIST_ENDS.contains(&next));
            if has_ended {
                return Some(statements);
            }
            statements.push(self.statement()?);
        }
    }

    fn list_up_to(&mut self, end: &str) -> Option<Vec<Statement>> {
        let statements = self.list()?;
        self.expect(end)?;
        Some(statements)
    }

    fn statement(&mut self) -> Option<Statement> {
        let mut pipelines = vec![self.pipeline(false)?];
        loop {
            let is_fallback = self.take("||");
            if !is_fallback && !self.take("&&") {
                break;
            }
            self.skip_newlines();
            pipelines.push(self.pipeline(is_fallback)?);
        }
        let in_background = self.take("&");
        self.take(";");
        Some(Statement {
            pipelines,
            in_background,
        })
    }

    fn pipeline(&mut self, is_fallback: bool) -> Option<Pipeline> {
        let is_negated = self.take("!");
        let first = self.at;
        let mut stages = vec![self.stage()?];
        while self.take("|") {
            self.skip_newlines();
            stages.push(self.stage()?);
        }
        Some(Pipeline {
            is_fallback,
            is_negated,
            stages,
            span: self.span_from(first),
        })
    }

    fn stage(&mut self) -> Option<Stage> {
        if self.depth == MAX_DEPTH {
            return None;
        }
        self.depth += 1;
        let first = self.at;
        let mut form = self.opening()?;

        let mut saves_output = false;
        while let Some(token) = self.tokens.get(self.at) {
            match (&token.kind, &mut form) {
                (Kind::Word(word), Form::Command(words)) => words.push(word.clone()),
                (
                    Kind::Redirection {
                        saves_output: saves,
                    },
                    _,
                ) => saves_output |= saves,
                _ => break,
            }
            self.at += 1;
        }
        if self.at == first {
            return None;
        }
        if self.take("(") {
            self.expect(")")?;
            self.skip_newlines();
            self.stage()?;
            form = Form::Other;
        }
        self.depth -= 1;
        Some(Stage {
            form,
            span: self.span_from(first),
            saves_output,
        })
    }

    /// All of a compound command, or else a command that has no words yet.
    fn opening(&mut self) -> Option<Form> {
        Some(if self.take("{") {
            Form::Group(self.list_up_to("}")?)
        } else if self.take("(") {
            Form::Group(self.list_up_to(")")?)
        } else if self.take("if") {
            self.rest_of_if()?
        } else if self.take("while") || self.take("until") || self.take("for") {
            // `name in words` reads like a command.
            self.list_up_to("do")?;
            Form::Loop(self.list_up_to("done")?)
        } else if self.take("case") {
            while self.peek()? != "esac" {
                self.at += 1;
            }
            self.at += 1;
            Form::Other
        } else {
            Form::Command(Vec::new())
        })
    }

    fn rest_of_if(&mut self) -> Option<Form> {
        let mut conditions = Vec::new();
        let mut branches = Vec::new();
        loop {
            conditions.extend(self.list_up_to("then")?);
            branches.push(self.list()?);
            if !self.take("elif") {
                break;
            }
        }
        if self.take("else") {
            branches.push(self.list()?);
        }
        self.expect("fi")?;
        Some(Form::If {
            conditions,
            branches,
        })
    }
}
