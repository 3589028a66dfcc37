//! Writes any serde value as a key.

use serde::ser::{self, Serialize};

use super::{BadKey, END, ESCAPED, FALSE, FLOAT, LIST, MAP, NULL, TEXT, TRUE, ZERO};

type Written = Result<(), BadKey>;

pub(super) struct Writer<'o>(pub &'o mut Vec<u8>);

impl<'o> Writer<'o> {
    #[inline]
    fn tag(self, tag: u8) -> Written {
        self.0.push(tag);
        Ok(())
    }

    #[inline]
    fn integer(self, negative: bool, magnitude: u128) -> Written {
        let size = 16 - magnitude.leading_zeros() as u8 / 8;
        let (tag, bits) = if negative { (ZERO - size, !magnitude) } else { (ZERO + size, magnitude) };
        self.0.push(tag);
        self.0.extend_from_slice(&bits.to_be_bytes()[usize::from(16 - size)..]);
        Ok(())
    }

    /// Opens a list or map. A `variant` wraps it in a map of one entry, as JSON has it.
    #[inline]
    fn open(self, tag: u8, variant: Option<&str>) -> Result<Compound<'o>, BadKey> {
        if let Some(variant) = variant {
            self.0.push(MAP);
            variant.serialize(Writer(self.0))?;
        }
        self.0.push(tag);
        Ok(Compound { out: self.0, entries: Vec::new(), wrapped: variant.is_some() })
    }
}

macro_rules! widen {
    ($($method:ident($type:ty) => $wide:ident;)*) => {$(
        #[inline]
        fn $method(self, value: $type) -> Written {
            self.$wide(value.into())
        }
    )*};
}

impl<'o> ser::Serializer for Writer<'o> {
    type Ok = ();
    type Error = BadKey;
    type SerializeSeq = Compound<'o>;
    type SerializeTuple = Compound<'o>;
    type SerializeTupleStruct = Compound<'o>;
    type SerializeTupleVariant = Compound<'o>;
    type SerializeMap = Compound<'o>;
    type SerializeStruct = Compound<'o>;
    type SerializeStructVariant = Compound<'o>;

    widen! {
        serialize_i8(i8) => serialize_i128;
        serialize_i16(i16) => serialize_i128;
        serialize_i32(i32) => serialize_i128;
        serialize_i64(i64) => serialize_i128;
        serialize_u8(u8) => serialize_u128;
        serialize_u16(u16) => serialize_u128;
        serialize_u32(u32) => serialize_u128;
        serialize_u64(u64) => serialize_u128;
        serialize_f32(f32) => serialize_f64;
    }

    #[inline]
    fn serialize_i128(self, value: i128) -> Written {
        self.integer(value < 0, value.unsigned_abs())
    }

    #[inline]
    fn serialize_u128(self, value: u128) -> Written {
        self.integer(false, value)
    }

    fn serialize_f64(self, value: f64) -> Written {
        if !value.is_finite() {
            return Err(BadKey(format!("{value} cannot be part of a key")));
        }
        // Adding zero makes -0.0 and 0.0 one key; flipping bits makes byte order numeric order.
        let bits = (value + 0.0).to_bits();
        self.0.push(FLOAT);
        self.0.extend_from_slice(&if value < 0.0 { !bits } else { bits | 1 << 63 }.to_be_bytes());
        Ok(())
    }

    fn serialize_bool(self, value: bool) -> Written {
        self.tag(if value { TRUE } else { FALSE })
    }

    fn serialize_char(self, value: char) -> Written {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_str(self, text: &str) -> Written {
        let mut rest = text.as_bytes();
        self.0.push(TEXT);
        // Text seldom has a zero, and a key is too short to pay for starting a search.
        let has_zero = rest.iter().fold(false, |any, byte| any | (*byte == END));
        while has_zero && let Some(zero) = memchr::memchr(END, rest) {
            self.0.extend_from_slice(&rest[..=zero]);
            self.0.push(ESCAPED);
            rest = &rest[zero + 1..];
        }
        self.0.extend_from_slice(rest);
        self.tag(END)
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Written {
        self.collect_seq(bytes)
    }

    fn serialize_none(self) -> Written {
        self.tag(NULL)
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Written {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Written {
        self.tag(NULL)
    }

    fn serialize_unit_struct(self, _: &str) -> Written {
        self.tag(NULL)
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Written {
        self.serialize_str(variant)
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Written {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(self, _: &str, _: u32, variant: &str, value: &T) -> Written {
        self.collect_map([(variant, value)])
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Compound<'o>, BadKey> {
        self.open(LIST, None)
    }

    #[inline]
    fn serialize_tuple(self, _: usize) -> Result<Compound<'o>, BadKey> {
        self.open(LIST, None)
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Compound<'o>, BadKey> {
        self.open(LIST, None)
    }

    fn serialize_tuple_variant(self, _: &str, _: u32, variant: &str, _: usize) -> Result<Compound<'o>, BadKey> {
        self.open(LIST, Some(variant))
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Compound<'o>, BadKey> {
        self.open(MAP, None)
    }

    fn serialize_struct(self, _: &str, _: usize) -> Result<Compound<'o>, BadKey> {
        self.open(MAP, None)
    }

    fn serialize_struct_variant(self, _: &str, _: u32, variant: &str, _: usize) -> Result<Compound<'o>, BadKey> {
        self.open(MAP, Some(variant))
    }
}

pub(super) struct Compound<'o> {
    out: &'o mut Vec<u8>,
    /// Where each entry of a map starts.
    entries: Vec<usize>,
    wrapped: bool,
}

impl Compound<'_> {
    #[inline]
    fn item<T: Serialize + ?Sized>(&mut self, value: &T) -> Written {
        value.serialize(Writer(self.out))
    }

    fn name<T: Serialize + ?Sized>(&mut self, name: &T) -> Written {
        self.entries.push(self.out.len());
        self.item(name)
    }

    #[inline]
    fn close(mut self) -> Written {
        if let [first, _, ..] = self.entries[..] {
            self.entries.push(self.out.len());
            let mut entries: Vec<&[u8]> =
                self.entries.array_windows().map(|&[start, end]| &self.out[start..end]).collect();
            entries.sort_unstable();
            let sorted = entries.concat();
            self.out[first..].copy_from_slice(&sorted);
        }
        if self.wrapped {
            self.out.push(END);
        }
        Writer(self.out).tag(END)
    }
}

macro_rules! compounds {
    ($($kind:ident::$method:ident($($name:ident)?);)*) => {$(
        impl ser::$kind for Compound<'_> {
            type Ok = ();
            type Error = BadKey;

            #[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $($name: &'static str,)? value: &T) -> Written {
                $(self.name($name)?;)?
                self.item(value)
            }

            #[inline]
            fn end(self) -> Written {
                self.close()
            }
        }
    )*};
}

compounds! {
    SerializeSeq::serialize_element();
    SerializeTuple::serialize_element();
    SerializeTupleStruct::serialize_field();
    SerializeTupleVariant::serialize_field();
    SerializeStruct::serialize_field(name);
    SerializeStructVariant::serialize_field(name);
}

impl ser::SerializeMap for Compound<'_> {
    type Ok = ();
    type Error = BadKey;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Written {
        self.name(key)
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Written {
        self.item(value)
    }

    fn end(self) -> Written {
        self.close()
    }
}
