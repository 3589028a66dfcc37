//! Finds a type's [`Shape`] by watching what its `Deserialize` asks for.
//!
//! A type that rejects the placeholder it is given, as an address would, ends the trace there:
//! what has been seen is kept, and the rest stays [`Shape::Any`].

use serde::de::value::{BorrowedStrDeserializer, Error};
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, Visitor};

use super::Shape;
use crate::algebra::SKETCH_MARK;

/// Recursive types are cut off here.
const DEEPEST: usize = 12;

/// The shape of `T`, and a placeholder value if one could be made.
pub(crate) fn shape_of<'de, T: Deserialize<'de>>() -> (Shape, Option<T>) {
    let mut shape = Shape::Any;
    let sample = T::deserialize(Tracer { shape: &mut shape, depth: 0 }).ok();
    (shape, sample)
}

struct Tracer<'s> {
    shape: &'s mut Shape,
    depth: usize,
}

impl Tracer<'_> {
    /// Lets `visit` ask for `count` parts, then records `whole` of their shapes.
    fn parts<T>(
        self,
        count: usize,
        names: &'static [&'static str],
        visit: impl FnOnce(Parts<'_>) -> Result<T, Error>,
        whole: impl FnOnce(Vec<Shape>) -> Shape,
    ) -> Result<T, Error> {
        if self.depth > DEEPEST {
            return Err(de::Error::custom("too deep"));
        }
        let mut shapes = vec![Shape::Any; count];
        let value = visit(Parts { shapes: shapes.iter_mut(), names: names.iter(), depth: self.depth + 1 });
        *self.shape = whole(shapes);
        value
    }
}

fn last(shapes: &mut Vec<Shape>) -> Box<Shape> {
    Box::new(shapes.pop().unwrap_or_default())
}

macro_rules! leaves {
    ($($method:ident => $shape:expr, $visit:ident($($placeholder:expr)?);)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            *self.shape = $shape;
            visitor.$visit($($placeholder)?)
        }
    )*};
}

const fn integer(signed: bool, bits: u8) -> Shape {
    Shape::Integer { signed, bits }
}

impl<'de> Deserializer<'de> for Tracer<'_> {
    type Error = Error;

    leaves! {
        deserialize_any => Shape::Any, visit_u64(1);
        deserialize_ignored_any => Shape::Any, visit_unit();
        deserialize_unit => Shape::Unit, visit_unit();
        deserialize_bool => Shape::Bool, visit_bool(true);
        deserialize_i8 => integer(true, 8), visit_i8(1);
        deserialize_i16 => integer(true, 16), visit_i16(1);
        deserialize_i32 => integer(true, 32), visit_i32(1);
        deserialize_i64 => integer(true, 64), visit_i64(1);
        deserialize_i128 => integer(true, 128), visit_i128(1);
        deserialize_u8 => integer(false, 8), visit_u8(1);
        deserialize_u16 => integer(false, 16), visit_u16(1);
        deserialize_u32 => integer(false, 32), visit_u32(1);
        deserialize_u64 => integer(false, 64), visit_u64(1);
        deserialize_u128 => integer(false, 128), visit_u128(1);
        deserialize_f32 => Shape::Float { bits: 32 }, visit_f32(1.0);
        deserialize_f64 => Shape::Float { bits: 64 }, visit_f64(1.0);
        deserialize_char => Shape::Text, visit_char('1');
        deserialize_str => Shape::Text, visit_borrowed_str("1");
        deserialize_string => Shape::Text, visit_borrowed_str("1");
        deserialize_identifier => Shape::Text, visit_borrowed_str("1");
        deserialize_bytes => Shape::Bytes, visit_borrowed_bytes(b"1");
        deserialize_byte_buf => Shape::Bytes, visit_borrowed_bytes(b"1");
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.parts(1, &[], |mut parts| visitor.visit_some(parts.take()?), |mut of| Shape::Optional(last(&mut of)))
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &str, visitor: V) -> Result<V::Value, Error> {
        if name == SKETCH_MARK {
            *self.shape = Shape::Sketch((&visitor as &dyn de::Expected).to_string());
            return visitor.visit_unit();
        }
        self.parts(1, &[], |mut parts| visitor.visit_newtype_struct(parts.take()?), |mut of| *last(&mut of))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.parts(1, &[], |parts| visitor.visit_seq(parts), |mut of| Shape::List(last(&mut of)))
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, count: usize, visitor: V) -> Result<V::Value, Error> {
        self.parts(count, &[], |parts| visitor.visit_seq(parts), Shape::Tuple)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(self, _: &str, count: usize, visitor: V) -> Result<V::Value, Error> {
        self.deserialize_tuple(count, visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let map = |mut of| {
            let value = last(&mut of);
            Shape::Map(last(&mut of), value)
        };
        self.parts(2, &[], |parts| visitor.visit_map(parts), map)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let named = |of| Shape::Struct(fields.iter().map(ToString::to_string).zip(of).collect());
        self.parts(fields.len(), fields, |parts| visitor.visit_map(parts), named)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let names = |_| Shape::Enum(variants.iter().map(ToString::to_string).collect());
        self.parts(1, variants, |parts| visitor.visit_enum(de::value::MapAccessDeserializer::new(parts)), names)
    }
}

/// The parts of a compound type, handed out one by one.
struct Parts<'s> {
    shapes: std::slice::IterMut<'s, Shape>,
    names: std::slice::Iter<'static, &'static str>,
    depth: usize,
}

impl<'s> Parts<'s> {
    fn take(&mut self) -> Result<Tracer<'s>, Error> {
        let shape = self.shapes.next().ok_or_else(|| <Error as de::Error>::custom("no part is left"))?;
        Ok(Tracer { shape, depth: self.depth })
    }
}

impl<'de> de::SeqAccess<'de> for Parts<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        self.take().ok().map(|part| seed.deserialize(part)).transpose()
    }
}

impl<'de> de::MapAccess<'de> for Parts<'_> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, Error> {
        match self.names.next() {
            Some(name) => seed.deserialize(BorrowedStrDeserializer::new(name)).map(Some),
            None => de::SeqAccess::next_element_seed(self, seed),
        }
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, Error> {
        seed.deserialize(self.take()?)
    }
}
