//! The languages whose symbols and imports are read.

use tree_sitter_tags::TagsConfiguration;

/// TypeScript's own query adds to JavaScript's, and lacks these.
const TYPESCRIPT_TYPES: &str = "
(type_alias_declaration name: (type_identifier) @name) @definition.type
(enum_declaration name: (identifier) @name) @definition.type
";
const JAVA_TYPES: &str = "
(enum_declaration name: (identifier) @name) @definition.type
(record_declaration name: (identifier) @name) @definition.type
";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Language {
    C,
    Cpp,
    Go,
    Java,
    JavaScript,
    Python,
    Ruby,
    Rust,
    Tsx,
    TypeScript,
}

impl Language {
    pub fn of(path: &str) -> Option<Self> {
        Some(match path.rsplit_once('.')?.1 {
            "c" => Self::C,
            // A header may be either, and this grammar reads both.
            "h" | "cc" | "cpp" | "cxx" | "hh" | "hpp" | "hxx" => Self::Cpp,
            "go" => Self::Go,
            "java" => Self::Java,
            "js" | "jsx" | "mjs" | "cjs" => Self::JavaScript,
            "py" | "pyi" => Self::Python,
            "rb" => Self::Ruby,
            "rs" => Self::Rust,
            "tsx" => Self::Tsx,
            "ts" | "mts" | "cts" => Self::TypeScript,
            _ => return None,
        })
    }

    /// One for all the languages whose files can refer to each other.
    pub fn family(self) -> Self {
        match self {
            Self::Cpp => Self::C,
            Self::Tsx | Self::TypeScript => Self::JavaScript,
            other => other,
        }
    }

    /// Compiling a query takes up to a tenth of a second, so it is done only for a language that is met.
    pub fn tags(self) -> Result<TagsConfiguration, tree_sitter_tags::Error> {
        use {
            tree_sitter_c as c, tree_sitter_cpp as cpp, tree_sitter_go as go,
            tree_sitter_java as java, tree_sitter_javascript as js, tree_sitter_python as python,
            tree_sitter_ruby as ruby, tree_sitter_rust as rust, tree_sitter_typescript as ts,
        };
        let typescript = [js::TAGS_QUERY, ts::TAGS_QUERY, TYPESCRIPT_TYPES];
        let (grammar, queries): (_, &[&str]) = match self {
            Self::C => (c::LANGUAGE, &[c::TAGS_QUERY]),
            Self::Cpp => (cpp::LANGUAGE, &[cpp::TAGS_QUERY]),
            Self::Go => (go::LANGUAGE, &[go::TAGS_QUERY]),
            Self::Java => (java::LANGUAGE, &[java::TAGS_QUERY, JAVA_TYPES]),
            Self::JavaScript => (js::LANGUAGE, &[js::TAGS_QUERY]),
            Self::Python => (python::LANGUAGE, &[python::TAGS_QUERY]),
            Self::Ruby => (ruby::LANGUAGE, &[ruby::TAGS_QUERY]),
            Self::Rust => (rust::LANGUAGE, &[rust::TAGS_QUERY]),
            Self::Tsx => (ts::LANGUAGE_TSX, &typescript),
            Self::TypeScript => (ts::LANGUAGE_TYPESCRIPT, &typescript),
        };
        let mut tags = TagsConfiguration::new(grammar.into(), &queries.join("\n"), "")?;
        // References are found by their words, and comments are not shown. Both would only slow the query.
        tags.query.disable_capture("doc");
        let unwanted = |pattern: &usize| {
            let query = &tags.query;
            let mut captures = query
                .capture_names()
                .iter()
                .zip(query.capture_quantifiers(*pattern));
            captures.any(|(name, count)| {
                name.starts_with("reference.") && *count != tree_sitter::CaptureQuantifier::Zero
            })
        };
        let unwanted: Vec<_> = (0..tags.query.pattern_count()).filter(unwanted).collect();
        for pattern in unwanted {
            tags.query.disable_pattern(pattern);
        }
        Ok(tags)
    }
}
