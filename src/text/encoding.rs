//! Turns a file's bytes into text and back. encoding_rs reads the byte order mark and decodes; nothing is guessed.

/// How a file was saved.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Utf8,
    Utf8WithBom,
    Utf16Le,
    Utf16Be,
}

impl Encoding {
    /// With std, as encoding_rs reads UTF-16 and does not write it.
    pub fn encode(self, text: String) -> Vec<u8> {
        let wide = || "\u{feff}".encode_utf16().chain(text.encode_utf16());
        match self {
            Self::Utf8 => text.into_bytes(),
            Self::Utf8WithBom => format!("\u{feff}{text}").into_bytes(),
            Self::Utf16Le => wide().flat_map(u16::to_le_bytes).collect(),
            Self::Utf16Be => wide().flat_map(u16::to_be_bytes).collect(),
        }
    }
}

/// A file in UTF-8 or UTF-16 with its own line ends, so that it encodes to the same bytes. An error is the line that
/// is no text.
pub fn decode_exactly(bytes: &[u8]) -> Result<(String, Encoding), usize> {
    let mut decoder = encoding_rs::UTF_8.new_decoder();
    let room = decoder.max_utf8_buffer_length_without_replacement(bytes.len());
    let mut text = String::with_capacity(room.unwrap_or_default());
    let (result, _) = decoder.decode_to_string_without_replacement(bytes, &mut text, true);
    if result != encoding_rs::DecoderResult::InputEmpty {
        return Err(text.matches('\n').count() + 1);
    }

    let encoding = match decoder.encoding() {
        used if used == encoding_rs::UTF_16LE => Encoding::Utf16Le,
        used if used == encoding_rs::UTF_16BE => Encoding::Utf16Be,
        _ if text.len() < bytes.len() => Encoding::Utf8WithBom,
        _ => Encoding::Utf8,
    };
    Ok((text, encoding))
}

/// Decodes a file as editors save it: with or without a BOM, with any line ends.
pub fn decode(bytes: &[u8]) -> Result<String, usize> {
    Ok(decode_exactly(bytes)?
        .0
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn saved_forms_decode_alike() {
        assert_eq!(decode(b"\xef\xbb\xbfa\r\nb\r").unwrap(), "a\nb\n");
        assert_eq!(decode(b"\xff\xfea\0\r\0\n\0").unwrap(), "a\n");
        assert_eq!(decode(b"a\n\xe9"), Err(2));
        assert_eq!(decode(b"\xff\xfea\0b"), Err(1));
        assert_eq!(decode(b"\xfe\xff\0a\0\n\xd8\0\0b"), Err(2));
    }

    #[test]
    fn a_file_encodes_to_the_bytes_that_it_was_decoded_from() {
        use Encoding::{Utf8, Utf8WithBom, Utf16Be, Utf16Le};
        for encoding in [Utf8, Utf8WithBom, Utf16Le, Utf16Be] {
            for text in ["", "- [ ] 한 👩‍👩‍👧\r\nb\r\u{feff}\u{fffd}"] {
                let bytes = encoding.encode(text.into());
                assert_eq!(decode_exactly(&bytes), Ok((text.into(), encoding)));
            }
        }
        assert_eq!(Utf16Le.encode("a".into()), b"\xff\xfea\0");
    }
}
