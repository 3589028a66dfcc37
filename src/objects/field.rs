//! The types of fields, and the JSON that each takes.

use std::borrow::Cow;
use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};
use uuid::Uuid;

use crate::time::Time;

/// Beyond this, a JSON number with a fraction or exponent may have lost digits.
const EXACT_FLOATS: f64 = (1u64 << 53) as f64;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(super) enum FieldType {
    Ascii,
    Bigint,
    Blob,
    Boolean,
    Counter,
    Decimal,
    Double,
    Float,
    Int,
    Text,
    Timestamp,
    Timeuuid,
    Uuid,
    Varint,
}

const NAMES: [(&str, FieldType); 15] = [
    ("ascii", FieldType::Ascii),
    ("bigint", FieldType::Bigint),
    ("blob", FieldType::Blob),
    ("boolean", FieldType::Boolean),
    ("counter", FieldType::Counter),
    ("decimal", FieldType::Decimal),
    ("double", FieldType::Double),
    ("float", FieldType::Float),
    ("int", FieldType::Int),
    ("text", FieldType::Text),
    ("timestamp", FieldType::Timestamp),
    ("timeuuid", FieldType::Timeuuid),
    ("uuid", FieldType::Uuid),
    ("varchar", FieldType::Text),
    ("varint", FieldType::Varint),
];

impl TryFrom<String> for FieldType {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let found = NAMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(&name)).map(|(_, it)| *it);
        found.ok_or_else(|| format!("`{name}` is not a field type; there are {}", NAMES.map(|it| it.0).join(", ")))
    }
}

impl From<FieldType> for String {
    fn from(field_type: FieldType) -> Self {
        field_type.to_string()
    }
}

impl fmt::Display for FieldType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(NAMES.iter().find(|(_, it)| it == self).map_or("", |(name, _)| name))
    }
}

impl FieldType {
    /// `value` as it is stored, if it is of this type. Every type takes a string that spells a value.
    pub(super) fn coerce(self, value: &Value) -> Option<Cow<'_, Value>> {
        let (text, as_given) = (value.as_str(), |fits: bool| fits.then_some(Cow::Borrowed(value)));
        let stored: Value = match self {
            Self::Text => return as_given(text.is_some()),
            Self::Ascii => return as_given(text?.is_ascii()),
            // These three have several spellings, and a struct must get back the one it wrote.
            Self::Blob => return as_given(bytes(value).is_some()),
            Self::Decimal => return as_given(Decimal::of(value).is_some()),
            Self::Varint => {
                let is_exact = !value.is_f64() || integer(value).is_some();
                return as_given(is_exact && Decimal::of(value)?.exponent >= 0);
            }
            Self::Boolean => value.as_bool().or_else(|| text?.trim().to_ascii_lowercase().parse().ok())?.into(),
            Self::Int => i32::try_from(integer(value)?).ok()?.into(),
            Self::Bigint | Self::Counter => integer(value)?.into(),
            Self::Double => Number::from_f64(float(value)?)?.into(),
            // By way of its shortest spelling, so that 0.1 does not come back as 0.10000000149.
            Self::Float => Number::from_f64((float(value)? as f32).to_string().parse().ok()?)?.into(),
            Self::Timestamp => Time::deserialize(value).ok()?.millis().into(),
            Self::Uuid => Uuid::try_parse(text?).ok()?.to_string().into(),
            Self::Timeuuid => Uuid::try_parse(text?).ok().filter(|it| it.get_version_num() == 1)?.to_string().into(),
        };
        Some(Cow::Owned(stored))
    }

    /// Text that is the same for stored values that are equal. Part of the stored format.
    pub(super) fn canonical(self, stored: &Value) -> Cow<'_, str> {
        let respelled = match self {
            Self::Blob => bytes(stored).map(|bytes| BASE64.encode(bytes)),
            Self::Decimal | Self::Varint | Self::Double | Self::Float => Decimal::of(stored).map(|it| it.to_string()),
            _ => None,
        };
        respelled.map(Cow::Owned).or(stored.as_str().map(Cow::Borrowed)).unwrap_or_else(|| stored.to_string().into())
    }

    /// What a message says that a value must be.
    pub(super) fn expectation(self) -> &'static str {
        match self {
            Self::Ascii => "a string of ASCII",
            Self::Text => "a string",
            Self::Blob => "base64 or an array of bytes",
            Self::Boolean => "true or false",
            Self::Int => "a whole number of 32 bits",
            Self::Bigint | Self::Counter => "a whole number of 64 bits",
            Self::Varint => "a whole number, in quotes if it has over 64 bits",
            Self::Decimal => "a number",
            Self::Double => "a finite number",
            Self::Float => "a finite number of 32 bits",
            Self::Timestamp => "epoch milliseconds or an RFC 3339 time with an offset",
            Self::Uuid => "a UUID",
            Self::Timeuuid => "a UUID of version 1",
        }
    }
}

pub(super) fn integer(value: &Value) -> Option<i64> {
    let whole = || value.as_f64().filter(|it| it.fract() == 0.0 && it.abs() <= EXACT_FLOATS).map(|it| it as i64);
    value.as_i64().or_else(whole).or_else(|| value.as_str()?.trim().parse().ok())
}

fn float(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())
}

fn bytes(value: &Value) -> Option<Vec<u8>> {
    match value {
        Value::String(text) => BASE64.decode(text).ok(),
        Value::Array(bytes) => bytes.iter().map(|byte| u8::try_from(byte.as_u64()?).ok()).collect(),
        _ => None,
    }
}

/// A number of any size: digits without zeros at either end, times a power of ten.
#[derive(PartialEq, Eq)]
pub(super) struct Decimal {
    negative: bool,
    digits: String,
    exponent: i64,
}

impl Decimal {
    pub(super) fn of(value: &Value) -> Option<Self> {
        match value {
            Value::Number(number) => Self::parse(&number.to_string()),
            _ => Self::parse(value.as_str()?.trim()),
        }
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let all = [whole, fraction].concat();
        if all.is_empty() || !all.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let trailing_zeros = all.len() - all.trim_end_matches('0').len();
        let exponent = i64::from(exponent.parse::<i32>().ok()?) - fraction.len() as i64 + trailing_zeros as i64;
        // Its own spelling must be readable again.
        i32::try_from(exponent).ok()?;
        Some(match all.trim_matches('0') {
            "" => Self { negative: false, digits: "0".into(), exponent: 0 },
            digits => Self { negative: text.starts_with('-'), digits: digits.into(), exponent },
        })
    }
}

impl fmt::Display for Decimal {
    /// In full, unless that would take many zeros.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { digits, exponent, .. }, sign) = (self, if self.negative { "-" } else { "" });
        let places = exponent.unsigned_abs() as usize;
        match exponent {
            0..=40 => write!(f, "{sign}{digits}{}", "0".repeat(places)),
            -40..0 => {
                let padded = "0".repeat((places + 1).saturating_sub(digits.len())) + digits;
                let (whole, fraction) = padded.split_at(padded.len() - places);
                write!(f, "{sign}{whole}.{fraction}")
            }
            _ => write!(f, "{sign}{digits}e{exponent}"),
        }
    }
}
