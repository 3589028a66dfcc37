//! A record's key and headers.

/// A header's name, and its value if it has one.
pub type Header<'a> = (&'a [u8], Option<&'a [u8]>);

/// What comes with a record besides its payload. `()` is an empty one.
pub trait Envelope {
    /// The record's key.
    fn key(&self) -> Option<&[u8]> {
        None
    }

    /// The record's headers, in order.
    fn headers(&self) -> Vec<Header<'_>> {
        Vec::new()
    }

    /// The value of the last header of that name.
    fn header(&self, name: &[u8]) -> Option<&[u8]> {
        self.headers().into_iter().rfind(|header| header.0 == name)?.1
    }
}

impl Envelope for () {}
