//! The text of a file as editors and shells save it, and places in that text.

use crate::model::text::printable;

/// The text with `\n` line ends and no byte order mark; or, if it is no Unicode text, as much of it as is.
pub(super) fn decode(bytes: &[u8]) -> Result<String, String> {
    // A plan begins with an ASCII character, so its zero bytes give away the encoding where there is no mark.
    let characters: Box<dyn Iterator<Item = Option<char>>> = match bytes {
        [0xff, 0xfe, 0, 0, ..] | [_, 0, 0, 0, ..] => Box::new(utf32(bytes, u32::from_le_bytes)),
        [0, 0, ..] => Box::new(utf32(bytes, u32::from_be_bytes)),
        [0xff, 0xfe, ..] | [_, 0, ..] => Box::new(utf16(bytes, u16::from_le_bytes)),
        [0xfe, 0xff, ..] | [0, ..] => Box::new(utf16(bytes, u16::from_be_bytes)),
        _ => Box::new(bytes.utf8_chunks().flat_map(|chunk| {
            chunk
                .valid()
                .chars()
                .map(Some)
                .chain(chunk.invalid().first().map(|_| None))
        })),
    };
    let mut text = String::new();
    let tidy = |text: &str| {
        text.trim_start_matches('\u{feff}')
            .replace("\r\n", "\n")
            .replace('\r', "\n")
    };
    for character in characters {
        match character {
            None | Some('\0') => return Err(tidy(&text)),
            Some(character) => text.push(character),
        }
    }
    Ok(tidy(&text))
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> impl Iterator<Item = Option<char>> {
    let (units, rest) = bytes.as_chunks();
    char::decode_utf16(units.iter().copied().map(unit))
        .map(Result::ok)
        .chain(rest.first().map(|_| None))
}

fn utf32(bytes: &[u8], unit: fn([u8; 4]) -> u32) -> impl Iterator<Item = Option<char>> {
    let (units, rest) = bytes.as_chunks();
    units
        .iter()
        .copied()
        .map(unit)
        .map(char::from_u32)
        .chain(rest.first().map(|_| None))
}

/// A byte offset as people count.
pub(super) struct Position<'a> {
    pub line: usize,
    pub column: usize,
    before: &'a str,
    after: &'a str,
}

impl<'a> Position<'a> {
    pub fn of(text: &'a str, offset: usize) -> Self {
        let (head, tail) = text.split_at(text.floor_char_boundary(offset));
        let before = head.rsplit('\n').next().unwrap_or_default();
        let after = tail.split('\n').next().unwrap_or_default();
        Self {
            line: head.matches('\n').count() + 1,
            column: before.chars().count() + 1,
            before,
            after,
        }
    }

    /// The line, cropped since JSON may be all one line, with a caret below the place.
    pub fn excerpt(&self) -> String {
        const EACH_SIDE: usize = 60;
        let skipped = (self.column - 1).saturating_sub(EACH_SIDE);
        let mut before = printable(&self.before.chars().skip(skipped).collect::<String>());
        let mut after = printable(&self.after.chars().take(EACH_SIDE).collect::<String>());
        if skipped > 0 {
            before.insert_str(0, "...");
        }
        if self.after.chars().nth(EACH_SIDE).is_some() {
            after.push_str("...");
        }
        let indent = before.chars().count();
        format!(
            "{:>5} | {before}{after}\n      | {:indent$}^",
            self.line, ""
        )
    }
}
