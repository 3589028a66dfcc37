//! The beams that take events as they are.

use std::sync::Arc;

use super::file::FileBeam;
use super::kafka::KafkaBeam;
use crate::beam::Beam;
use crate::error::{Error, Result};
use crate::plan::{Binding, Outlet};
use crate::settings::Place;

/// Writes to a topic or a folder, whichever it is bound to.
pub(crate) struct Plain;

impl Outlet for Plain {
    fn describe(&self) -> String {
        "Kafka or files".into()
    }

    fn open(self: Arc<Self>, binding: &Binding<'_>) -> Result<Box<dyn Beam>> {
        match binding.place {
            Some(Place::Path(folder)) if folder.as_os_str() != "-" => Ok(Box::new(FileBeam::new(folder, binding))),
            Some(Place::Kafka(remote)) => Ok(Box::new(KafkaBeam::at(remote, binding)?)),
            Some(Place::Druid(_)) => Err(Error::Usage(format!(
                "beam `{}` can go to Druid only if it is declared with `.druid(…)`",
                binding.name
            ))),
            _ => Err(Error::Usage(format!("beam `{}` must be bound to a folder or to kafka://", binding.name))),
        }
    }
}

/// A user's own beam.
pub(crate) struct Custom(pub Box<dyn Fn() -> Result<Box<dyn Beam>> + Send + Sync>);

impl Outlet for Custom {
    fn describe(&self) -> String {
        "custom".into()
    }

    fn needs_place(&self) -> bool {
        false
    }

    fn open(self: Arc<Self>, _: &Binding<'_>) -> Result<Box<dyn Beam>> {
        self.0()
    }
}

/// The Kafka or file beam that a topology would open for `name` at `place`.
///
/// # Errors
/// If the place is of another kind, or has wrong options.
pub fn open_beam(name: &str, place: &Place, settings: &crate::settings::Settings) -> Result<Box<dyn Beam>> {
    Arc::new(Plain).open(&Binding { name, place: Some(place), settings, registers: None })
}
