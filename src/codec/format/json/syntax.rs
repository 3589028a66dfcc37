//! Finds the objects in JSON that does not have one on each line: an array of them, or indented ones.

use crate::codec::format::without_bom;

/// How much of its start shows how JSON is laid out.
pub(crate) const TELLING: usize = 1024;

/// Whether JSON that begins with `start` must be cut by [`Objects`], and not into lines. `None` if
/// only more of it can tell.
pub(crate) fn is_spread(start: &[u8]) -> Option<bool> {
    let told = || match without_bom(&start[..start.len().min(TELLING)]).trim_ascii_start().split_first()? {
        (b'[', rest) => rest.trim_ascii_start().first().map(|first| b"{]".contains(first)),
        (b'{', rest) => {
            let name = rest.trim_ascii_start();
            name.first().map(|first| *first == b'"' && rest[..rest.len() - name.len()].iter().any(is_line_break))
        }
        _ => Some(false),
    };
    told().or((start.len() >= TELLING).then_some(false))
}

fn is_line_break(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// How many bytes at the start of `text` lie between two objects.
pub(crate) fn gap(text: &[u8]) -> usize {
    let text_after = without_bom(text);
    let between = text_after.iter().take_while(|byte| byte.is_ascii_whitespace() || b"[],".contains(byte));
    text.len() - text_after.len() + between.count()
}

/// Finds where one value ends, in text that comes in parts. It does not check the syntax.
#[derive(Default)]
pub(crate) struct Objects {
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Objects {
    /// How much of this `part` completes the value, if it does. The first part starts after a [`gap`].
    pub(crate) fn end_in(&mut self, part: &[u8]) -> Option<usize> {
        for (at, byte) in part.iter().enumerate() {
            let escaped = std::mem::take(&mut self.escaped);
            // No string holds a line break, so a stray quote reaches no further.
            self.in_string &= !is_line_break(byte);
            match (self.in_string, byte) {
                (true, b'\\') => self.escaped = !escaped,
                (_, b'"') => self.in_string ^= !escaped,
                (false, b'{') => self.depth += 1,
                (false, b'}') if self.depth > 1 => self.depth -= 1,
                (false, b'}') => {
                    self.depth = 0;
                    return Some(at + 1);
                }
                (false, b',' | b']' | b'\n' | b'\r') if self.depth == 0 => return Some(at),
                _ => {}
            }
        }
        None
    }
}
