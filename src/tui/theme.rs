//! Themes: a palette and a style for each role, in TOML, with inheritance. An error names the file and line.

use std::collections::BTreeMap;
use std::path::Path;

use ratatui::style::{Color, Modifier, Style};
use serde::Deserialize;

use crate::error::{Error, Result};
use crate::plan::toml_text;
use crate::{config, text};

pub const AUTO: &str = "auto";
/// The theme that all others start from.
pub const BASIC: &str = "16-colour";
const BASIC_SOURCE: &str = include_str!("../../themes/16-colour.toml");
const EMBEDDED: [(&str, &str); 5] = [
    ("dark", include_str!("../../themes/dark.toml")),
    ("light", include_str!("../../themes/light.toml")),
    (
        "high-contrast",
        include_str!("../../themes/high-contrast.toml"),
    ),
    (BASIC, BASIC_SOURCE),
    ("mid-tone", include_str!("../../themes/mid-tone.toml")),
];

/// What a piece of text is. The theme says how that looks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StyleRole {
    Background,
    #[default]
    Text,
    Muted,
    Strong,
    Accent,
    Working,
    Good,
    Warning,
    Bad,
    Border,
    Focus,
    Selection,
    Match,
    Code,
    Added,
    Removed,
    Comment,
    Keyword,
    String,
    Constant,
    Function,
    Type,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Theme([Style; StyleRole::Type as usize + 1]);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ThemeFile {
    inherits: Option<String>,
    #[serde(default)]
    palette: BTreeMap<String, String>,
    #[serde(default)]
    styles: BTreeMap<StyleRole, toml::Spanned<toml::Value>>,
}

#[derive(Default, Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a colour, or a table with fg, bg and modifiers"
)]
struct Look {
    fg: Option<String>,
    bg: Option<String>,
    #[serde(default)]
    modifiers: Vec<Attribute>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Attribute {
    Bold,
    Dim,
    Italic,
    Underlined,
    Reversed,
}

struct Layer {
    name: String,
    source: String,
    file: ThemeFile,
}

impl Theme {
    /// A file under `themes/` in `folder` replaces the embedded theme of its name, and may inherit from it.
    pub fn load(name: &str, folder: &Path) -> Result<Self> {
        let mut layers: Vec<Layer> = Vec::new();
        let mut next = Some(name.to_owned());
        while let Some(name) = next {
            let layer = Layer::read(&name, folder, &layers)?;
            next = layer.file.inherits.clone();
            layers.push(layer);
        }
        layers.push(Layer::parse(BASIC.into(), BASIC_SOURCE.into())?);

        let mut palette = BTreeMap::new();
        for layer in layers.iter().rev() {
            for (name, value) in &layer.file.palette {
                let found = colour(value, &BTreeMap::new())
                    .map_err(|error| error.at(layer.place(&["palette", name])));
                palette.insert(name.as_str(), found?);
            }
        }

        let mut theme = Self::default();
        for layer in layers.iter().rev() {
            for (role, value) in &layer.file.styles {
                let line = layer.source[..value.span().start].matches('\n').count() + 1;
                let style = style(value.get_ref(), &palette);
                theme.0[*role as usize] =
                    style.map_err(|error| error.at(format!("{}:{line}", layer.name)))?;
            }
        }
        Ok(theme)
    }

    /// The same theme on the terminal's own background and text colour.
    pub fn transparent(mut self) -> Self {
        self.0[StyleRole::Background as usize].bg = None;
        self.0[StyleRole::Text as usize].fg = None;
        self
    }

    /// The embedded theme that all others start from.
    pub fn basic() -> Self {
        Self::load(BASIC, Path::new("/dev/null")).unwrap_or_default()
    }

    /// For sixteen colours, among which a tint can't be told from the background.
    pub fn without_tints(mut self) -> Self {
        let basic = Self::basic();
        for role in [StyleRole::Selection, StyleRole::Added, StyleRole::Removed] {
            self.0[role as usize] = basic.style(role);
        }
        self
    }

    pub fn style(&self, role: StyleRole) -> Style {
        self.0[role as usize]
    }
}

/// The embedded themes and the user's.
pub fn names(folder: &Path) -> Vec<String> {
    let files = folder
        .join("themes")
        .read_dir()
        .into_iter()
        .flatten()
        .flatten();
    let own = files.filter_map(|entry| {
        Some(
            entry
                .file_name()
                .to_str()?
                .strip_suffix(".toml")?
                .to_owned(),
        )
    });

    let mut names: Vec<_> = EMBEDDED
        .iter()
        .map(|(name, _)| name.to_string())
        .chain(own)
        .chain([AUTO.into()])
        .collect();
    names.sort();
    names.dedup();
    names
}

impl Layer {
    fn read(name: &str, folder: &Path, children: &[Self]) -> Result<Self> {
        let path = folder.join("themes").join(format!("{name}.toml"));
        let shown = path.display().to_string();
        let is_new = |name: &str| children.iter().all(|child| child.name != name);
        if path.is_file() && is_new(&shown) {
            let source = config::read_text(&path, &shown, "a theme")?;
            return Self::parse(shown, source);
        }
        let embedded = EMBEDDED
            .iter()
            .find(|(known, _)| *known == name && is_new(known));
        if let Some((name, source)) = embedded {
            return Self::parse(name.to_string(), source.to_string());
        }

        let error = if path.is_file() {
            Error::refused(format!("the theme `{name}` inherits from itself"))
                .hint("Let one theme in the chain inherit from `dark` or `light`.")
        } else {
            Error::refused(format!("there is no theme `{}`", text::visible(name)))
                .hint(format!("The themes are {}.", names(folder).join(", ")))
        };
        Err(match children.last() {
            Some(child) => error.at(child.place(&["inherits"])),
            None => error,
        })
    }

    fn parse(name: String, source: String) -> Result<Self> {
        Ok(Self {
            file: toml_text::parse(&name, &source)?,
            name,
            source,
        })
    }

    fn place(&self, path: &[&str]) -> String {
        format!("{}:{}", self.name, toml_text::line_of(&self.source, path))
    }
}

fn style(value: &toml::Value, palette: &BTreeMap<&str, Color>) -> Result<Style> {
    let look: Look = match value.as_str() {
        Some(fg) => Look {
            fg: Some(fg.into()),
            ..Look::default()
        },
        None => value
            .clone()
            .try_into()
            .map_err(|error: toml::de::Error| toml_text::explain(error.message()))?,
    };

    let [fg, bg] =
        [look.fg, look.bg].map(|name| name.map(|name| colour(&name, palette)).transpose());
    let modifiers = look.modifiers.iter().map(|attribute| match attribute {
        Attribute::Bold => Modifier::BOLD,
        Attribute::Dim => Modifier::DIM,
        Attribute::Italic => Modifier::ITALIC,
        Attribute::Underlined => Modifier::UNDERLINED,
        Attribute::Reversed => Modifier::REVERSED,
    });
    Ok(Style {
        fg: fg?,
        bg: bg?,
        add_modifier: modifiers.collect(),
        ..Style::new()
    })
}

fn colour(name: &str, palette: &BTreeMap<&str, Color>) -> Result<Color> {
    palette.get(name.trim()).copied().or_else(|| name.trim().parse().ok()).ok_or_else(|| {
        Error::refused(format!("`{}` is no colour", text::visible(name)))
            .hint("Write \"#rrggbb\", \"0\" to \"255\", a terminal colour such as \"red\", or a name from [palette].")
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tui::terminal::colour::luminance;

    fn load(files: &[(&str, &str)]) -> Result<Theme> {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("themes")).unwrap();
        for (name, source) in files {
            std::fs::write(folder.path().join(format!("themes/{name}.toml")), source).unwrap();
        }
        Theme::load(files[0].0, folder.path())
    }

    #[test]
    fn a_palette_entry_recolours_the_styles_that_a_theme_inherits() {
        let theme = load(&[(
            "dark",
            "\u{feff}inherits = 'dark'\r\n[palette]\r\ngreen = '#010203'\r\n",
        )])
        .unwrap();
        assert_eq!(theme.style(StyleRole::Good).fg, Some(Color::Rgb(1, 2, 3)));
        assert_eq!(
            theme.style(StyleRole::Bad).fg,
            Some(Color::Rgb(0xff, 0x85, 0x85))
        );
    }

    #[test]
    fn a_mistake_in_a_theme_is_named_with_its_line() {
        for (source, said) in [
            (
                "[styles]\nacent = 'red'",
                "mine.toml:2: unknown value `acent`. Did you mean `accent`?",
            ),
            (
                "[styles]\n\ngood = 'gren'",
                "mine.toml:3: `gren` is no colour",
            ),
            (
                "[styles]\ngood = { modifiers = ['blod'] }",
                "mine.toml:2: unknown value `blod`. Did you mean `bold`?",
            ),
            ("[palette]\nx = '#12'", "mine.toml:2: `#12` is no colour"),
            (
                "inherits = 'mine'",
                "mine.toml:1: the theme `mine` inherits from itself",
            ),
            ("inherits = 'drak'", "mine.toml:1: there is no theme `drak`"),
        ] {
            let error = load(&[("mine", source)]).unwrap_err().full();
            assert!(error.contains(said), "{error}");
        }
    }

    #[test]
    fn every_role_is_legible_on_every_background_of_its_theme() {
        use StyleRole::*;
        for (name, least) in [("dark", 4.0), ("light", 4.5), ("high-contrast", 7.0)] {
            let theme = Theme::load(name, Path::new("/nonexistent")).unwrap();
            let light = |colour| match colour {
                Some(Color::Rgb(r, g, b)) => luminance([r, g, b]) + 0.05,
                other => panic!("{name} has {other:?}"),
            };
            for background in [Background, Selection, Added, Removed] {
                for role in [
                    Text, Muted, Accent, Working, Good, Warning, Bad, Code, Comment, Keyword,
                ] {
                    let ratio = light(theme.style(role).fg) / light(theme.style(background).bg);
                    assert!(
                        ratio.max(1.0 / ratio) >= least,
                        "{name}: {role:?} on {background:?} is {ratio}"
                    );
                }
            }
        }
    }

    #[test]
    fn mid_tones_are_legible_on_black_and_on_white() {
        use StyleRole::*;
        let theme = Theme::load("mid-tone", Path::new("/nonexistent")).unwrap();
        for role in [Muted, Accent, Working, Good, Warning, Bad, Code, Keyword] {
            let Some(Color::Rgb(r, g, b)) = theme.style(role).fg else {
                panic!("{role:?} has no colour");
            };
            let light = luminance([r, g, b]) + 0.05;
            assert!(light / 0.05 >= 4.0 && 1.05 / light >= 3.0, "{role:?}");
        }
    }

    #[test]
    fn a_theme_past_the_limit_is_refused() {
        let error = load(&[("big", &"#".repeat(2 << 20))]).err().unwrap();
        assert!(
            error
                .message
                .ends_with("big.toml: is larger than the 1 MB that a theme may be")
        );
    }
}
