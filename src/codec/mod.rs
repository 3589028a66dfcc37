//! Input formats and the stored encodings. Uses `algebra` and `time`.

mod cells;
mod format;
pub(crate) mod key;
mod shape;
pub(crate) mod stored;
mod trace;
pub(crate) mod value;

pub use cells::{Cell, Cells};
pub use format::{Format, Json, Scratch, Text, json, text};
pub(crate) use shape::Shape;
pub use value::Value;
