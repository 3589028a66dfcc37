//! Files as spouts and beams, and pipes as spouts. A record is a line or a row of CSV, and its offset
//! counts decoded bytes.

mod beam;
mod catalog;
mod content;
mod lines;
mod listing;
mod pipe;
mod reader;
mod replacement;
mod rotation;
mod rows;

pub(super) use beam::FileBeam;

use std::path::Path;
use std::sync::Arc;

use crate::codec::Framing;
use crate::error::{Error, Result};
use crate::spout::Spout;

/// `once` says that the input is read to its present end, and not followed.
pub(super) fn open(path: &Path, framing: Framing, once: bool, accept_loss: bool) -> Result<Arc<dyn Spout>> {
    if framing == Framing::Messages {
        let path = path.display();
        return Err(Error::Usage(format!("{path}: a binary format cannot be read from files or pipes; use kafka://")));
    }
    if path == Path::new("-") || path.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir()) {
        return Ok(Arc::new(pipe::Pipe(path.into(), framing)));
    }
    let path = std::path::absolute(path).map_err(|error| Error::refused(path.display(), error))?;
    Ok(Arc::new(catalog::Files::new(path, framing, once, accept_loss)))
}
