//! Learns what a type would ask of a record, without a record.

use std::cell::Cell;

use serde::de::value::{Error, MapDeserializer};
use serde::de::{self, Deserialize, Deserializer, IntoDeserializer, Visitor};

/// The names of the fields of `T`, or none if it is not a struct.
pub(crate) fn fields<'a, T: Deserialize<'a>>() -> &'static [&'static str] {
    let probe = Probe::default();
    let _ = T::deserialize(&probe);
    probe.fields.get()
}

/// Whether `T` is a struct or a map.
pub(super) fn is_object<'a, T: Deserialize<'a>>() -> bool {
    let probe = Probe::default();
    let _ = T::deserialize(&probe);
    probe.object.get()
}

pub(super) fn is_boolean<'a, T: Deserialize<'a>>(field: &str) -> bool {
    let probe = Probe::default();
    let _ = T::deserialize(MapDeserializer::new([(field, &probe)].into_iter()));
    probe.boolean.get()
}

/// Notes what it is asked for, and then fails.
#[derive(Default)]
struct Probe {
    fields: Cell<&'static [&'static str]>,
    object: Cell<bool>,
    boolean: Cell<bool>,
}

impl<'a> Deserializer<'a> for &Probe {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, _: V) -> Result<V::Value, Error> {
        Err(de::Error::custom("there is no value"))
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.fields.set(fields);
        self.deserialize_map(visitor)
    }

    fn deserialize_map<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        self.object.set(true);
        self.deserialize_any(visitor)
    }

    fn deserialize_bool<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        self.boolean.set(true);
        self.deserialize_any(visitor)
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>>
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct newtype_struct seq
        tuple tuple_struct enum identifier ignored_any
    }
}

impl IntoDeserializer<'_> for &Probe {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
