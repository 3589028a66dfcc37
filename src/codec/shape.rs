//! The shape of a key or value type, by which a manifest tells whether new code fits old data.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A type as serde sees it. Rust names play no part, so renaming a type changes nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Shape {
    /// The type did not say.
    #[default]
    Any,
    Unit,
    Bool,
    Integer {
        signed: bool,
        bits: u8,
    },
    Float {
        bits: u8,
    },
    Text,
    Bytes,
    Optional(Box<Shape>),
    List(Box<Shape>),
    Map(Box<Shape>, Box<Shape>),
    Tuple(Vec<Shape>),
    Struct(Vec<(String, Shape)>),
    Enum(Vec<String>),
    /// A sketch, by its kind and size.
    Sketch(String),
}

impl Shape {
    /// Whether every value of the `older` shape is one of this: numbers may widen, enums may gain
    /// variants, and structs may gain fields if `fields_may_be_added`.
    pub(crate) fn holds(&self, older: &Shape, fields_may_be_added: bool) -> bool {
        let holds = |new: &Shape, old: &Shape| new.holds(old, fields_may_be_added);
        match (self, older) {
            (Self::Integer { signed, bits }, Self::Integer { signed: was_signed, bits: had }) => {
                if signed == was_signed { bits >= had } else { *signed && bits > had }
            }
            (Self::Float { bits }, Self::Float { bits: had }) => bits >= had,
            (Self::Optional(new), Self::Optional(old)) | (Self::List(new), Self::List(old)) => holds(new, old),
            (Self::Map(key, value), Self::Map(old_key, old_value)) => holds(key, old_key) && holds(value, old_value),
            (Self::Tuple(new), Self::Tuple(old)) => {
                new.len() == old.len() && new.iter().zip(old).all(|(new, old)| holds(new, old))
            }
            (Self::Struct(new), Self::Struct(old)) => {
                (fields_may_be_added || new.len() == old.len())
                    && old.iter().all(|(name, old)| new.iter().any(|(field, new)| field == name && holds(new, old)))
            }
            (Self::Enum(new), Self::Enum(old)) => old.iter().all(|variant| new.contains(variant)),
            _ => self == older,
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn list(parts: impl Iterator<Item = String>) -> String {
            parts.collect::<Vec<_>>().join(", ")
        }
        match self {
            Self::Any => f.write_str("_"),
            Self::Unit => f.write_str("()"),
            Self::Bool => f.write_str("bool"),
            Self::Integer { signed, bits } => write!(f, "{}{bits}", if *signed { 'i' } else { 'u' }),
            Self::Float { bits } => write!(f, "f{bits}"),
            Self::Text => f.write_str("string"),
            Self::Bytes => f.write_str("bytes"),
            Self::Optional(inner) => write!(f, "Option<{inner}>"),
            Self::List(item) => write!(f, "[{item}]"),
            Self::Map(key, value) => write!(f, "Map<{key}, {value}>"),
            Self::Tuple(parts) => write!(f, "({})", list(parts.iter().map(Shape::to_string))),
            Self::Struct(fields) => write!(f, "{{{}}}", list(fields.iter().map(|(name, of)| format!("{name}: {of}")))),
            Self::Enum(variants) => f.write_str(&variants.join(" | ")),
            Self::Sketch(name) => f.write_str(name),
        }
    }
}
