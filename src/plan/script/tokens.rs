//! Splits shell text into words and operators. Quotes, substitutions, comments and here-documents hold no operator.

use std::ops::Range;

/// Longest first.
const OPERATORS: [&str; 9] = ["&&", "||", ";;", "|", "&", ";", "\n", "(", ")"];
const REDIRECTIONS: [&str; 9] = ["<<-", "<<", ">>", ">&", "<&", ">|", "<>", ">", "<"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Kind {
    /// Without its quotes. A substitution stays as it was written.
    Word(String),
    Operator(&'static str),
    /// With its target.
    Redirection {
        saves_output: bool,
    },
}

#[derive(Debug, Clone)]
pub struct Token {
    pub kind: Kind,
    pub span: Range<usize>,
}

struct Reader<'a> {
    text: &'a str,
    at: usize,
    /// The last lines of the here-documents that begin after this line.
    delimiters: Vec<String>,
}

/// `None` if a quote or a substitution is never closed.
pub fn split(text: &str) -> Option<Vec<Token>> {
    let mut reader = Reader {
        text,
        at: 0,
        delimiters: Vec::new(),
    };
    let mut tokens = Vec::new();
    loop {
        reader.skip_blanks();
        if reader.rest().is_empty() {
            return Some(tokens);
        }
        let start = reader.at;
        let kind = reader.token()?;
        let span = start..reader.at;
        if kind == Kind::Operator("\n") {
            reader.skip_here_documents();
        }
        tokens.push(Token { kind, span });
    }
}

impl<'a> Reader<'a> {
    fn rest(&self) -> &'a str {
        &self.text[self.at..]
    }

    fn take(&mut self, start: &str) -> bool {
        let is_next = self.rest().starts_with(start);
        if is_next {
            self.at += start.len();
        }
        is_next
    }

    fn next_char(&mut self) -> Option<char> {
        let next = self.rest().chars().next()?;
        self.at += next.len_utf8();
        Some(next)
    }

    fn skip_blanks(&mut self) {
        while self.take(" ") || self.take("\t") || self.take("\r") || self.take("\\\n") {}
        if self.rest().starts_with('#') {
            self.at += self.rest().find('\n').unwrap_or(self.rest().len());
        }
    }

    fn skip_here_documents(&mut self) {
        for delimiter in std::mem::take(&mut self.delimiters) {
            for line in self.rest().split_inclusive('\n') {
                self.at += line.len();
                if line.trim() == delimiter {
                    break;
                }
            }
        }
    }

    fn token(&mut self) -> Option<Kind> {
        let rest = self.rest();
        let after_number = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        let number = &rest[..rest.len() - after_number.len()];
        if let Some(sign) = REDIRECTIONS
            .into_iter()
            .find(|sign| after_number.starts_with(sign))
        {
            self.at += number.len() + sign.len();
            self.skip_blanks();
            let target = self.word()?;
            let saves_output = matches!(sign, ">" | ">>" | ">|")
                && matches!(number, "" | "1")
                && !target.starts_with("/dev/");
            if sign.starts_with("<<") {
                self.delimiters.push(target);
            }
            return Some(Kind::Redirection { saves_output });
        }
        match OPERATORS.into_iter().find(|operator| self.take(operator)) {
            Some(operator) => Some(Kind::Operator(operator)),
            None => self.word().map(Kind::Word),
        }
    }

    fn word(&mut self) -> Option<String> {
        let mut word = String::new();
        let mut in_quotes = false;
        while let Some(next) = self.rest().chars().next() {
            if !in_quotes && " \t\r\n|&;()<>".contains(next) {
                break;
            }
            let start = self.at;
            self.at += next.len_utf8();
            match next {
                '"' => in_quotes = !in_quotes,
                '\\' => word.extend(self.next_char().filter(|escaped| *escaped != '\n')),
                '\'' if !in_quotes => {
                    let (quoted, _) = self.rest().split_once('\'')?;
                    word.push_str(quoted);
                    self.at += quoted.len() + 1;
                }
                '`' | '$' => {
                    self.skip_substitution(next)?;
                    word.push_str(&self.text[start..self.at]);
                }
                _ => word.push(next),
            }
        }
        (!in_quotes).then_some(word)
    }

    /// From just after its first character.
    fn skip_substitution(&mut self, first: char) -> Option<()> {
        let mut closers = Vec::new();
        if first == '`' {
            closers.push('`');
        } else if self.take("(") {
            closers.push(')');
        } else if self.take("{") {
            closers.push('}');
        }
        while let Some(&closer) = closers.last() {
            match self.next_char()? {
                next if next == closer => {
                    closers.pop();
                }
                _ if closer == '\'' => {}
                '\\' => {
                    self.next_char();
                }
                '$' if self.take("(") => closers.push(')'),
                _ if closer == '"' || closer == '`' => {}
                '(' if closer == ')' => closers.push(')'),
                quote @ ('\'' | '"' | '`') => closers.push(quote),
                _ => {}
            }
        }
        Some(())
    }
}
