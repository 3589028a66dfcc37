//! Follows the writer's schema while the library reads a value, and reads no byte itself.
//!
//! Alone, the library would hand `Time` microseconds as if they were milliseconds, lend no enum
//! symbol as `&str`, take a nullable enum for another value than its symbol, and let nested arrays of
//! empty items loop for hours.

use std::cell::Cell;
use std::fmt;
use std::io::BufRead;

use serde::de::value::{BorrowedStrDeserializer, StrDeserializer};
use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, EnumAccess, Error, IgnoredAny, MapAccess, SeqAccess, VariantAccess,
    Visitor,
};
use serde_avro_fast::de::{DeError, DeserializerState};

use super::writer::{Node, Writer};

/// Nulls and records take no bytes, so a datum may hold more values than bytes, but not many times more.
const VALUES_PER_BYTE: usize = 8;
const SPARE_VALUES: usize = 4096;

#[inline]
pub(super) fn read<'a, T: Deserialize<'a>>(writer: &'a Writer, datum: &'a [u8]) -> Result<T, DeError> {
    let walk = Walk { nodes: &writer.nodes, values_left: Cell::new(SPARE_VALUES + VALUES_PER_BYTE * datum.len()) };
    let mut state = DeserializerState::from_slice(datum, &writer.schema);
    let event = T::deserialize(walk.enter(0, state.deserializer())?)?;
    match state.fill_buf().map_or(0, <[u8]>::len) {
        0 => Ok(event),
        left => Err(Error::custom(format_args!("{left} bytes are left over, so the record is of another schema"))),
    }
}

struct Walk<'a> {
    nodes: &'a [Node],
    values_left: Cell<usize>,
}

impl<'a> Walk<'a> {
    #[inline]
    fn enter<X, E: Error>(&self, node: usize, inner: X) -> Result<Guided<'a, '_, X>, E> {
        let (Some(left), Some(node)) = (self.values_left.get().checked_sub(1), self.nodes.get(node)) else {
            return Err(E::custom("the record claims far more values than its size allows"));
        };
        self.values_left.set(left);
        Ok(Guided { walk: self, node, inner })
    }
}

/// A deserializer, or one of serde's other parts, at a node of the schema.
struct Guided<'a, 'w, X> {
    walk: &'w Walk<'a>,
    node: &'a Node,
    inner: X,
}

impl<'a, 'w, X> Guided<'a, 'w, X> {
    #[inline]
    fn swap<Y>(self, inner: Y) -> (X, Guided<'a, 'w, Y>) {
        (self.inner, Guided { walk: self.walk, node: self.node, inner })
    }
}

/// What kind of value the user's type asks for.
#[derive(Clone, Copy)]
enum Wanted {
    Anything,
    Nothing,
    Integer,
    Float,
    Text,
    Optional,
    Variant,
}

impl<'a, D: Deserializer<'a>> Guided<'a, '_, D> {
    #[inline(always)]
    fn give<V: Visitor<'a>>(self, wanted: Wanted, visitor: V) -> Result<V::Value, D::Error> {
        match (self.node, wanted) {
            (Node::Union(_), _) => {
                let (inner, branch) = self.swap(Asked(wanted, visitor));
                inner.deserialize_enum("", &[], branch)
            }
            (Node::Null, Wanted::Optional) => visitor.visit_none(),
            (_, Wanted::Optional) => visitor.visit_some(self),
            (Node::Record { .. }, Wanted::Variant) => visitor.visit_enum(self),
            (Node::Record { .. } | Node::Collection(_), _) => {
                let (inner, parts) = self.swap(Asked(wanted, visitor));
                inner.deserialize_any(parts)
            }
            (_, Wanted::Nothing) => self.inner.deserialize_ignored_any(visitor),
            (Node::Symbols(symbols), _) => {
                let symbol = symbols.get(u64::deserialize(self.inner)? as usize);
                let symbol = symbol.ok_or_else(|| Error::custom("an enum has no symbol of that number"))?;
                match wanted {
                    Wanted::Variant => visitor.visit_enum(BorrowedStrDeserializer::new(symbol)),
                    _ => visitor.visit_borrowed_str(symbol),
                }
            }
            (Node::Instant { times, per }, Wanted::Anything) => {
                visitor.visit_i64(i64::deserialize(self.inner)?.saturating_mul(*times).div_euclid(*per))
            }
            (_, Wanted::Variant) => visitor.visit_enum(BorrowedStrDeserializer::new(<&str>::deserialize(self.inner)?)),
            (_, Wanted::Integer) => self.inner.deserialize_i64(visitor),
            (_, Wanted::Float) => self.inner.deserialize_f64(visitor),
            (_, Wanted::Text) => self.inner.deserialize_str(visitor),
            (_, Wanted::Anything) => self.inner.deserialize_any(visitor),
        }
    }
}

macro_rules! asks_for {
    ($($wanted:ident: $($method:ident($($argument:ty),*))*;)*) => {$($(
        #[inline]
        fn $method<V: Visitor<'a>>(self, $(_: $argument,)* visitor: V) -> Result<V::Value, D::Error> {
            self.give(Wanted::$wanted, visitor)
        }
    )*)*};
}

impl<'a, D: Deserializer<'a>> Deserializer<'a> for Guided<'a, '_, D> {
    type Error = D::Error;

    asks_for! {
        Anything: deserialize_any();
        Nothing: deserialize_ignored_any();
        Integer: deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128()
            deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128();
        Float: deserialize_f32() deserialize_f64();
        Text: deserialize_str() deserialize_string();
        Optional: deserialize_option();
        Variant: deserialize_enum(&'static str, &'static [&'static str]);
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(self, _: &'static str, visitor: V) -> Result<V::Value, D::Error> {
        visitor.visit_newtype_struct(self)
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool char bytes byte_buf unit unit_struct seq tuple tuple_struct map struct identifier
    }
}

/// The user's visitor, which waits for the library to open a union, a record or a collection.
struct Asked<V>(Wanted, V);

impl<'a, V: Visitor<'a>> Visitor<'a> for Guided<'a, '_, Asked<V>> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.1.expecting(f)
    }

    #[inline]
    fn visit_enum<A: EnumAccess<'a>>(self, union: A) -> Result<V::Value, A::Error> {
        let (node, branch) = union.variant_seed(BranchOf(self.node))?;
        branch.newtype_variant_seed(self.walk.enter(node, self.inner)?)
    }

    #[inline]
    fn visit_map<A: MapAccess<'a>>(self, access: A) -> Result<V::Value, A::Error> {
        let (Asked(_, visitor), parts) = self.swap(Parts { access, taken: 0, ended: false });
        visitor.visit_map(parts)
    }

    fn visit_seq<A: SeqAccess<'a>>(self, access: A) -> Result<V::Value, A::Error> {
        let (Asked(_, visitor), mut parts) = self.swap(Parts { access, taken: 0, ended: false });
        let value = visitor.visit_seq(&mut parts)?;
        // A tuple stops short of the array's end mark.
        match parts.next_element::<IgnoredAny>()? {
            None => Ok(value),
            Some(_) => Err(Error::custom("an array has more items than its field takes")),
        }
    }
}

impl<'a, V: Visitor<'a>> DeserializeSeed<'a> for Guided<'a, '_, Asked<V>> {
    type Value = V::Value;

    #[inline]
    fn deserialize<D: Deserializer<'a>>(self, branch: D) -> Result<V::Value, D::Error> {
        let (Asked(wanted, visitor), branch) = self.swap(branch);
        branch.give(wanted, visitor)
    }
}

/// Finds the node of the branch that the library names.
struct BranchOf<'a>(&'a Node);

impl<'a> DeserializeSeed<'a> for BranchOf<'_> {
    type Value = usize;

    #[inline]
    fn deserialize<D: Deserializer<'a>>(self, name: D) -> Result<usize, D::Error> {
        name.deserialize_identifier(self)
    }
}

impl Visitor<'_> for BranchOf<'_> {
    type Value = usize;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a branch of a union")
    }

    #[inline]
    fn visit_str<E: Error>(self, name: &str) -> Result<usize, E> {
        let branches = if let Node::Union(branches) = self.0 { &branches[..] } else { &[] };
        let branch = branches.iter().find(|(branch, _)| branch == name);
        branch.map(|(_, node)| *node).ok_or_else(|| E::custom(format_args!("a union has no branch {name}")))
    }
}

/// The fields of a record, or the items of a collection.
struct Parts<A> {
    access: A,
    taken: usize,
    ended: bool,
}

/// The user's seed for one of them.
struct Part<S>(S);

impl<'a, 'w, A> Guided<'a, 'w, Parts<A>> {
    #[inline]
    fn next_part<S, E: Error>(&mut self, seed: S) -> Result<Guided<'a, 'w, Part<S>>, E> {
        let node = match self.node {
            Node::Record { fields, .. } => fields.get(self.inner.taken),
            Node::Collection(item) => Some(item),
            _ => None,
        };
        self.inner.taken += 1;
        self.walk.enter(*node.ok_or_else(|| E::custom("a record has no more fields"))?, Part(seed))
    }
}

impl<'a, A: MapAccess<'a>> MapAccess<'a> for Guided<'a, '_, Parts<A>> {
    type Error = A::Error;

    #[inline]
    fn next_key_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error> {
        self.inner.access.next_key_seed(seed)
    }

    #[inline]
    fn next_value_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        let part = self.next_part(seed)?;
        self.inner.access.next_value_seed(part)
    }
}

impl<'a, A: SeqAccess<'a>> SeqAccess<'a> for Guided<'a, '_, Parts<A>> {
    type Error = A::Error;

    fn next_element_seed<S: DeserializeSeed<'a>>(&mut self, seed: S) -> Result<Option<S::Value>, A::Error> {
        if self.inner.ended {
            return Ok(None);
        }
        let part = self.next_part(seed)?;
        self.inner.access.next_element_seed(part).inspect(|item| self.inner.ended = item.is_none())
    }
}

impl<'a, S: DeserializeSeed<'a>> DeserializeSeed<'a> for Guided<'a, '_, Part<S>> {
    type Value = S::Value;

    #[inline]
    fn deserialize<D: Deserializer<'a>>(self, value: D) -> Result<S::Value, D::Error> {
        let (Part(seed), value) = self.swap(value);
        seed.deserialize(value)
    }
}

/// A record is the variant of a Rust enum that has its name, without the namespace.
impl<'a, D: Deserializer<'a>> EnumAccess<'a> for Guided<'a, '_, D> {
    type Error = D::Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'a>>(self, seed: S) -> Result<(S::Value, Self), D::Error> {
        let name = if let Node::Record { name, .. } = self.node { name } else { "" };
        Ok((seed.deserialize(StrDeserializer::new(name))?, self))
    }
}

impl<'a, D: Deserializer<'a>> VariantAccess<'a> for Guided<'a, '_, D> {
    type Error = D::Error;

    fn unit_variant(self) -> Result<(), D::Error> {
        IgnoredAny::deserialize(self).map(drop)
    }

    fn newtype_variant_seed<S: DeserializeSeed<'a>>(self, seed: S) -> Result<S::Value, D::Error> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'a>>(self, _: usize, visitor: V) -> Result<V::Value, D::Error> {
        self.deserialize_any(visitor)
    }

    fn struct_variant<V: Visitor<'a>>(self, _: &'static [&'static str], visitor: V) -> Result<V::Value, D::Error> {
        self.deserialize_any(visitor)
    }
}
