//! Attaches files, lines of them, images and folders. A word that only looks like a name, as a decorator does, is left.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use super::{Gatherer, MAX_IMAGES};
use crate::agent::{self, Numbering, Worktree, split_range};
use crate::context::BatchContext;
use crate::error::{Error, Result};
use crate::model::Image;
use crate::text::Mention;
use crate::{git, text};

/// A missing name that ends in one of these was meant as a file.
const ENDINGS: &str = "c cc cfg cpp cs css csv diff docx gif go h hpp html ini java jpeg jpg js json jsx kt lock log md \
                       patch pdf php png py rb rs rst scss sh sql svg swift toml ts tsx txt vue webp xml yaml yml zip";
const MOST_LISTED: usize = 300;
const AS_TEXT: &str = "To send the word as it is, put it in backticks.";

pub struct Named {
    /// As the user wrote it, without the sign and the quotes.
    pub written: String,
    full: PathBuf,
    /// From the checkout's root, if it is in there.
    inside: Option<String>,
    lines: Option<RangeInclusive<usize>>,
}

/// `None` if the word is no file's name, and was not meant as one.
pub fn find(mention: &Mention, context: &BatchContext) -> Result<Option<Named>> {
    let readings = mention.readings();
    for written in &readings {
        for (path, lines) in [(*written, None), split_range(written)] {
            if let Some(full) = locate(path, context) {
                let inside = full.strip_prefix(&context.repo.checkout).ok();
                return Ok(Some(Named {
                    written: (*written).to_owned(),
                    inside: inside.map(|path| path.to_string_lossy().into_owned()),
                    full,
                    lines,
                }));
            }
        }
    }

    let is_meant = |written: &&&str| mention.is_quoted || looks_like_a_path(written, context);
    let Some(written) = readings.iter().rev().find(is_meant) else {
        return Ok(None);
    };
    let (path, _) = split_range(written);
    let why = agent::file_contents(&context.repo.checkout.join(path), path).err();
    Err(refusal(&why.unwrap_or_default()).hint(format!("Mend the name. {AS_TEXT}")))
}

/// From the checkout's root, or else from the folder in which the user typed it.
fn locate(path: &str, context: &BatchContext) -> Option<PathBuf> {
    // Neither `@.` at the end of a sentence nor `@/` names a folder.
    if !path.contains(|c| !matches!(c, '.' | '/' | '~')) && path != "./" {
        return None;
    }
    if let Some(rest) = path.strip_prefix("~/") {
        return context.env.home().join(rest).canonicalize().ok();
    }
    let typed_in = context.env.get("PWD").map(PathBuf::from);
    let mut starts = [Some(context.repo.checkout.clone()), typed_in]
        .into_iter()
        .flatten();
    starts.find_map(|start| start.join(path).canonicalize().ok())
}

fn looks_like_a_path(written: &str, context: &BatchContext) -> bool {
    let (path, lines) = split_range(written);
    let ending = Path::new(path)
        .extension()
        .and_then(|ending| ending.to_str());
    let is_known = |ending: &str| {
        ENDINGS
            .split(' ')
            .any(|known| known.eq_ignore_ascii_case(ending))
    };
    let is_in_a_folder = path.split_once('/').is_some_and(|(first, rest)| {
        let is_folder = !first.is_empty() && context.repo.checkout.join(first).is_dir();
        is_folder || first == "~" || rest.is_empty() && !first.is_empty()
    });
    // `@/components/a.tsx` is how many projects import their own modules.
    let is_alias = path.starts_with('/')
        && !Path::new(path)
            .ancestors()
            .any(|above| above.parent().is_some() && above.exists());
    let is_a_call = path.contains("(\"") || path.contains("('");
    !is_alias
        && !is_a_call
        && (is_in_a_folder
            || ending.is_some_and(is_known)
            || lines.is_some() && path.contains(['.', '/']))
}

fn refusal(why: &str) -> Error {
    Error::refused(format!(
        "the message was not sent: {}",
        text::visible(why.trim_end_matches('.'))
    ))
}

impl Gatherer<'_> {
    pub(super) async fn add_named(&mut self, named: &Named) -> Result<()> {
        if named.full.is_dir() {
            return self.add_folder(named).await;
        }
        let (name, _) = split_range(&named.written);
        let bytes = agent::file_contents(&named.full, name).map_err(|why| {
            refusal(&why).hint(format!("Attach a smaller, regular file. {AS_TEXT}"))
        })?;
        match Image::of(&bytes, name) {
            Some(Ok(image)) => self.add_image(named, image, &bytes).await,
            Some(Err(why)) => Err(refusal(&why).hint("Attach a smaller copy, as PNG or JPEG.")),
            None => self.add_lines(named, &bytes).await,
        }
    }

    async fn add_image(&mut self, named: &Named, image: Image, bytes: &[u8]) -> Result<()> {
        if self.attached.images.len() >= MAX_IMAGES {
            let why = format!("it attaches more than {MAX_IMAGES} images");
            return Err(refusal(&why).hint("Send the others in another message."));
        }
        let stem = named.full.file_stem().unwrap_or_default().to_string_lossy();
        let ending = image.media_type.trim_start_matches("image/");
        let copy = self.keep_copy(&format!("{stem}.{ending}"), bytes)?;
        let committed = self.committed(named).await;
        self.refer_to_copy(named, &copy, committed.as_deref());

        self.attached.images.push(image);
        let place = if self.is_built_in {
            format!("image {} above", self.attached.images.len())
        } else {
            format!("the image at {}", self.way_to(&copy))
        };
        let name = text::visible(&named.written);
        self.attached.parts.push(format!("@{name} is {place}."));
        self.summaries.push(format!("{name} (image)"));
        Ok(())
    }

    async fn add_lines(&mut self, named: &Named, bytes: &[u8]) -> Result<()> {
        let (name, _) = split_range(&named.written);
        let lines = named.lines.clone().unwrap_or(1..=usize::MAX);
        let read = |numbering, room| agent::lines_of(bytes, name, lines.clone(), numbering, room);
        let (numbered, excerpt) =
            read(Numbering::Numbered, self.bytes_to_read()).map_err(|why| {
                refusal(&why).hint(format!(
                    "Attach lines of text, or a PNG, JPEG, GIF or WebP image. {AS_TEXT}"
                ))
            })?;
        if numbered.len() > self.room {
            let why = format!(
                "{} is too large for the {} KB that a message may attach",
                named.written,
                self.limit / 1024
            );
            return Err(refusal(&why).hint(format!(
                "Attach some of its lines, as in @{}:1-200, or name it without the @.",
                text::visible(name)
            )));
        }

        let committed = self.committed(named).await;
        let (first, last) = (excerpt.first, excerpt.last);
        let mut heading = format!("@{}", named.written);
        match &named.inside {
            Some(path) if committed.as_deref() == Some(bytes) => {
                self.refer(named, &format!("{path}:{first}-{}", last.max(first)));
            }
            _ => {
                let (bare, _) = read(Numbering::Bare, usize::MAX / 2).map_err(Error::new)?;
                let file = named.full.file_name().unwrap_or_default().to_string_lossy();
                let copy = self.keep_copy(&file, self.context.secrets.redact(&bare).as_bytes())?;
                self.refer_to_copy(named, &copy, committed.as_deref());
                heading += ", which is not committed as it stands here";
            }
        }
        self.add_text(&heading, &numbered);
        let count = text::count((last + 1).saturating_sub(first), "line");
        self.summaries.push(format!("{} ({count})", named.written));
        Ok(())
    }

    /// Lists the files that git doesn't ignore, and gives their text too if all of it fits in half of the room.
    async fn add_folder(&mut self, named: &Named) -> Result<()> {
        let Some(folder) = &named.inside else {
            let why = format!("{} is a folder outside the repository", named.written);
            return Err(refusal(&why).hint("Attach its files one by one."));
        };
        let repo = &self.context.repo;
        let worktree = Worktree::new(&repo.checkout, &self.context.config.settings.archive)?;
        let listing = repo.git([
            "ls-files",
            "-z",
            "--cached",
            "--others",
            "--exclude-standard",
            "--deduplicate",
        ]);
        let listed = listing.paths([format!("./{folder}")]).bytes().await?;
        let mut paths: Vec<_> = git::fields(&listed).map(git::lossy).collect();
        paths.retain(|path| !worktree.archived(path));
        paths.sort();

        let mut texts = Vec::new();
        let mut room = self.room / 2;
        let mut fits = paths.len() <= MOST_LISTED;
        for place in paths.iter().filter_map(|path| worktree.find(path).ok()) {
            if !fits {
                break;
            }
            let read = agent::read_lines(
                &place.full,
                &place.path,
                1..=usize::MAX,
                Numbering::Numbered,
                self.bytes_to_read(),
            );
            if let Ok((content, _)) = read {
                fits = content.len() <= room;
                room = room.saturating_sub(content.len());
                texts.push((place.path, content));
            }
        }

        let count = text::count(paths.len(), "file");
        let mut names = text::some_of(&paths, MOST_LISTED);
        names = text::clip(&names, (self.room / 4).max(200));
        let how = if fits { "" } else { ", by name only" };
        self.add_text(&format!("@{}: {count}{how}", named.written), &names);
        if fits {
            for (path, content) in texts {
                self.add_text(&path, &content);
            }
        }
        self.refer(
            named,
            &format!("{}/", if folder.is_empty() { "." } else { folder }),
        );
        self.summaries
            .push(format!("{} ({count}{how})", named.written));
        Ok(())
    }

    /// With twice the room, a text that had to be cut is sure to be too long.
    fn bytes_to_read(&self) -> usize {
        2 * self.limit + 8192
    }

    /// The file as the target branch has it.
    async fn committed(&self, named: &Named) -> Option<Vec<u8>> {
        let BatchContext { repo, config, .. } = self.context;
        let (_, tip) = repo.target(config.target.as_deref()).await.ok()?;
        repo.file(&tip, named.inside.as_ref()?).await.ok()?
    }

    fn refer(&mut self, named: &Named, entry: &str) {
        let name = format!("@{}", named.written);
        self.attached.references.add(name, entry);
    }

    /// Without its sign, a name means the worker's own file, if one is committed.
    fn refer_to_copy(&mut self, named: &Named, copy: &str, committed: Option<&[u8]>) {
        self.refer(named, copy);
        if committed.is_none() {
            self.attached.references.add(named.written.clone(), copy);
        }
    }
}
