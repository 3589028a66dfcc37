//! What the file spout and the format both know of CSV: where a row ends, and what parts its fields.

use memchr::{memchr, memchr2, memchr3};

use crate::codec::format::without_bom;

/// The envelope header in which a row brings its file's header line, after any `sep=` line.
pub(crate) const HEADER: &[u8] = b"csv-header";

/// Of those that are equally common in a header, the last is taken.
const SEPARATORS: [u8; 4] = *b"|\t;,";

/// How the first row of some text ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RowEnd {
    /// With a CR or LF, after so many bytes in all.
    Newline(usize),
    /// With the text.
    Unended,
    /// The text ends inside quotes.
    InQuotes,
    /// Its quotes run on into later lines, and those do not look like the rest of a field.
    StrayQuote,
}

/// Without a `separator`, any of the usual ones is one.
///
/// A parser would let a stray quote swallow all rows up to the next quote. So a row of several
/// lines must keep strictly to RFC 4180 from its first line break on.
pub(crate) fn row_end(text: &[u8], separator: Option<u8>) -> RowEnd {
    let separates = |byte: u8| separator.map_or(SEPARATORS.contains(&byte), |separator| byte == separator);
    let (mut at, mut spans_lines) = (0, false);
    while let Some(found) = memchr3(b'"', b'\n', b'\r', &text[at..]) {
        let before = without_bom(&text[..at + found]);
        at += found + 1;
        if text[at - 1] != b'"' {
            return RowEnd::Newline(at);
        }
        let opens_field = before.last().is_none_or(|byte| separates(*byte));
        if opens_field {
            let Some(length) = quoted_length(&text[at..]) else { return RowEnd::InQuotes };
            spans_lines |= memchr2(b'\n', b'\r', &text[at..at + length]).is_some();
            at += length;
        }
        let ends_field = text.get(at).is_none_or(|byte| separates(*byte) || b"\r\n".contains(byte));
        if spans_lines && !(opens_field && ends_field) {
            return RowEnd::StrayQuote;
        }
    }
    RowEnd::Unended
}

/// How far it is to the end of the closing quote. A doubled quote does not close.
fn quoted_length(text: &[u8]) -> Option<usize> {
    let mut at = 0;
    loop {
        at += memchr(b'"', &text[at..])? + 1;
        if text.get(at) != Some(&b'"') {
            return Some(at);
        }
        at += 1;
    }
}

/// Spreadsheets save an empty row as its separators.
pub(crate) fn is_blank(line: &[u8]) -> bool {
    without_bom(line).iter().all(|byte| byte.is_ascii_whitespace() || SEPARATORS.contains(byte))
}

/// The separator that `line` names, if it is one such as `sep=;`.
pub(crate) fn announced_separator(line: &[u8]) -> Option<u8> {
    let line = without_bom(line);
    let line = line.strip_prefix(b"\"").and_then(|line| line.strip_suffix(b"\"")).unwrap_or(line);
    match line.split_at_checked(4)? {
        (start, [separator, rest @ ..]) if start.eq_ignore_ascii_case(b"sep=") && is_blank(rest) => Some(*separator),
        _ => None,
    }
}

/// The separator, and the line of names.
pub(crate) fn split_header(header: &[u8]) -> (u8, &[u8]) {
    let announced = memchr(b'\n', header).and_then(|at| Some((announced_separator(&header[..at])?, &header[at + 1..])));
    announced.unwrap_or_else(|| {
        let commonest = SEPARATORS.into_iter().max_by_key(|separator| count_unquoted(header, *separator));
        (commonest.unwrap_or(b','), header)
    })
}

pub(super) fn count_unquoted(row: &[u8], separator: u8) -> usize {
    row.split(|byte| *byte == b'"').step_by(2).flatten().filter(|byte| **byte == separator).count()
}
