//! Cuts bytes into lines.

/// The longest line that can be an event.
const LONGEST_LINE: usize = 64 << 20;
/// How much of each end of a longer line is kept.
const EXCERPT: usize = 32 << 10;

/// Takes a line's offset, its bytes, and why it cannot be an event.
pub(super) type EachLine<'e> = dyn FnMut(u64, &[u8], Option<&str>) + 'e;

#[derive(Default)]
pub(super) struct Lines {
    /// The bytes from `offset` on that are not yet part of a whole line.
    pub buffer: Vec<u8>,
    pub offset: u64,
    /// Whether the bytes before `offset` were taken as a line though no newline ended them.
    pub mid_line: bool,
    /// How much of the buffer is known to hold no newline.
    searched: usize,
    /// How many bytes were cut out of the middle of the first line.
    dropped: u64,
}

impl Lines {
    pub(super) fn at(offset: u64, mid_line: bool) -> Self {
        Self { offset, mid_line, ..Self::default() }
    }

    /// Hands over the whole lines that start before `until`, then shows `consumed` their bytes. At
    /// the `end` of the input, a last line needs no newline.
    pub(super) fn split(&mut self, until: u64, end: bool, each: &mut EachLine<'_>, consumed: impl FnOnce(&[u8])) {
        let newlines = memchr::memchr_iter(b'\n', &self.buffer[self.searched..]).map(|at| self.searched + at + 1);
        let unfinished = (end && self.buffer.last().is_some_and(|last| *last != b'\n')).then_some(self.buffer.len());
        let mut start = 0;
        for stop in newlines.chain(unfinished) {
            if self.offset >= until {
                break;
            }
            let (line, size) = (&self.buffer[start..stop], (stop - start) as u64 + std::mem::take(&mut self.dropped));
            let (line, ended) = line.strip_suffix(b"\n").map_or((line, false), |line| (line, true));
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            match std::mem::replace(&mut self.mid_line, !ended) {
                _ if size > LONGEST_LINE as u64 => {
                    each(
                        self.offset,
                        &line[..EXCERPT],
                        Some("the line is over the limit of 64 MiB; this is its start"),
                    );
                }
                true if line.is_empty() => {}
                true => each(self.offset, line, Some("this is the rest of a line that was read before it had ended")),
                false => each(self.offset, line, None),
            }
            (start, self.offset) = (stop, self.offset + size);
        }
        consumed(&self.buffer[..start]);
        self.buffer.drain(..start);
        if self.buffer.len() as u64 + self.dropped > LONGEST_LINE as u64 {
            self.dropped += self.buffer.drain(EXCERPT..self.buffer.len() - EXCERPT).len() as u64;
        }
        self.searched = self.buffer.len();
    }
}
