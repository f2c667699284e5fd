//! The text of a file as editors and shells save it, and places in that text.

use crate::model::text::printable;

/// The text with `\n` line ends and no byte order mark; or, if it is no Unicode text, as much of it as is.
pub(super) fn decode(bytes: &[u8]) -> Result<String, String> {
    let tidy = |text: &str| {
        text.trim_start_matches('\u{feff}')
            .replace("\r\n", "\n")
            .replace('\r', "\n")
    };
    let Ok(text) = rlsp_yaml_parser::encoding::decode(bytes) else {
        return Err(tidy(
            bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid()),
        ));
    };
    match text.split_once('\0') {
        Some((readable, _)) => Err(tidy(readable)),
        None => Ok(tidy(&text)),
    }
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
