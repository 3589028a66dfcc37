//! Shows an encoded key as JSON.

use std::borrow::Cow;

use serde::Serialize;

use super::{END, ESCAPED, FALSE, FLOAT, LIST, MAP, NULL, TEXT, TRUE, ZERO};
use crate::error::{Error, Result};

pub(crate) fn to_json(key: &[u8]) -> Result<String> {
    let mut reader = Reader { rest: key, out: Vec::with_capacity(key.len() + 8) };
    reader
        .value()
        .filter(|()| reader.rest.is_empty())
        .and_then(|()| String::from_utf8(reader.out).ok())
        .ok_or_else(|| Error::damaged("a key is malformed"))
}

struct Reader<'k> {
    rest: &'k [u8],
    out: Vec<u8>,
}

impl<'k> Reader<'k> {
    fn value(&mut self) -> Option<()> {
        match *self.rest.split_off_first()? {
            NULL => self.write(&()),
            FALSE => self.write(&false),
            TRUE => self.write(&true),
            FLOAT => {
                let bits = u64::from_be_bytes(self.rest.split_off(..8)?.try_into().ok()?);
                self.write(&f64::from_bits(if bits >> 63 == 1 { bits ^ 1 << 63 } else { !bits }))
            }
            TEXT => self.text(),
            LIST => self.compound(*b"[]", Self::value),
            MAP => self.compound(*b"{}", Self::entry),
            tag => self.integer(tag < ZERO, tag.abs_diff(ZERO).into()),
        }
    }

    fn write(&mut self, value: &impl Serialize) -> Option<()> {
        serde_json::to_writer(&mut self.out, value).ok()
    }

    fn integer(&mut self, negative: bool, size: usize) -> Option<()> {
        let digits = self.rest.split_off(..size).filter(|_| size <= 16)?;
        let magnitude = digits.iter().fold(0, |sum, &byte| sum << 8 | u128::from(if negative { !byte } else { byte }));
        self.out.extend(negative.then_some(b'-'));
        self.write(&magnitude)
    }

    fn text(&mut self) -> Option<()> {
        let mut text = Cow::Borrowed(self.until_end()?);
        while self.skip(ESCAPED) {
            text.to_mut().extend([END].iter().chain(self.until_end()?));
        }
        self.write(&str::from_utf8(&text).ok()?)
    }

    fn until_end(&mut self) -> Option<&'k [u8]> {
        let piece = self.rest.split_off(..memchr::memchr(END, self.rest)?);
        self.skip(END);
        piece
    }

    fn entry(&mut self) -> Option<()> {
        let (start, is_text) = (self.out.len(), self.rest.first() == Some(&TEXT));
        self.value()?;
        if !is_text {
            // JSON allows only text as a name.
            let name = String::from_utf8(self.out.split_off(start)).ok()?;
            self.write(&name)?;
        }
        self.out.push(b':');
        self.value()
    }

    fn compound(&mut self, [open, close]: [u8; 2], part: fn(&mut Self) -> Option<()>) -> Option<()> {
        self.out.push(open);
        let start = self.out.len();
        while !self.skip(END) {
            if self.out.len() > start {
                self.out.push(b',');
            }
            part(self)?;
        }
        self.out.push(close);
        Some(())
    }

    fn skip(&mut self, byte: u8) -> bool {
        self.rest.strip_prefix(&[byte]).map(|rest| self.rest = rest).is_some()
    }
}
