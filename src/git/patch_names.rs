//! libgit2 writes each byte of a name that is not ASCII in octal. This gives the name as it is written, as git does
//! with `core.quotePath` off, so the patch still applies.

use crate::text;

/// `header` is the lines before a file's hunks.
pub(super) fn as_written(header: &str) -> String {
    header.split_inclusive('\n').map(line_as_written).collect()
}

fn line_as_written(line: &str) -> String {
    // A name that holds a quotation mark must stay quoted, and would be split wrongly here.
    if !line.contains('"') || line.contains("\\\"") {
        return line.to_owned();
    }
    let mut written = String::new();
    for (at, piece) in line.split('"').enumerate() {
        if at % 2 == 0 {
            written += piece;
            continue;
        }
        match unescaped(piece) {
            // The tab says where a name with spaces ends.
            Some(name) if name.contains(' ') && line.starts_with(['-', '+']) => {
                written += &format!("{name}\t");
            }
            Some(name) => written += &name,
            None => written += &format!("\"{piece}\""),
        }
    }
    written
}

/// `None` if it holds anything that must stay escaped.
fn unescaped(quoted: &str) -> Option<String> {
    let mut pieces = quoted.split('\\');
    let mut bytes = pieces.next()?.as_bytes().to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(3)?;
        bytes.push(u8::from_str_radix(digits, 8).ok()?);
        bytes.extend(rest.as_bytes());
    }
    let name = String::from_utf8(bytes).ok()?;
    (text::visible(&name) == name).then_some(name)
}
