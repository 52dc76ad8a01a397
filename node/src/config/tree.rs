//! Hands a parsed TOML tree to serde. toml's own way builds each struct in four forms, which costs an agent 300 KB.

use std::cell::RefCell;
use std::fmt;
use std::ops::Range;

use serde::de::value::{Error, MapAccessDeserializer, MapDeserializer, SeqDeserializer, StrDeserializer};
use serde::de::{self, DeserializeOwned, Deserializer, IntoDeserializer, Unexpected, Visitor};
use toml::Spanned;
use toml::de::{DeArray, DeTable, DeValue, ValueDeserializer};

pub fn deserialize<T: DeserializeOwned>(root: Spanned<DeTable<'_>>) -> Result<T, toml::de::Error> {
    let (span, place) = (root.span(), Place::default());
    let root = Node { span, value: DeValue::Table(root.into_inner()), place: &place };
    T::deserialize(root).map_err(|error| located(error, place.take()))
}

/// Where the key or the value is that serde was last given, and so what an error is about.
type Place = RefCell<Range<usize>>;

struct Node<'a> {
    span: Range<usize>,
    value: DeValue<'a>,
    place: &'a Place,
}

type Entries<'a> = MapDeserializer<'a, Box<dyn Iterator<Item = (Node<'a>, Node<'a>)> + 'a>, Error>;

impl<'a> Node<'a> {
    fn arrive(&self) {
        self.place.replace(self.span.clone());
    }

    /// After the last child it is the parent's turn again, for a missing key or a check of the whole.
    fn children<T: 'a>(self, children: impl Iterator<Item = T> + 'a) -> Box<dyn Iterator<Item = T> + 'a> {
        self.arrive();
        Box::new(children.chain(std::iter::from_fn(move || {
            self.arrive();
            None
        })))
    }

    fn entries(mut self, expected: &dyn de::Expected) -> Result<Entries<'a>, Error> {
        let DeValue::Table(table) = &mut self.value else { return Err(self.misfit(expected)) };
        let (table, place) = (std::mem::take(table), self.place);
        Ok(MapDeserializer::new(self.children(table.into_iter().map(move |(key, value)| {
            let key = Node { span: key.span(), value: DeValue::String(key.into_inner()), place };
            (key, Node { span: value.span(), value: value.into_inner(), place })
        }))))
    }

    fn items(
        mut self,
        expected: &dyn de::Expected,
    ) -> Result<Box<dyn Iterator<Item = Node<'a>> + 'a>, Error> {
        let DeValue::Array(items) = &mut self.value else { return Err(self.misfit(expected)) };
        let (items, place) = (std::mem::replace(items, DeArray::new()), self.place);
        Ok(self.children(items.into_iter().map(move |item| Node {
            span: item.span(),
            value: item.into_inner(),
            place,
        })))
    }

    fn text(&self, expected: &dyn de::Expected) -> Result<&str, Error> {
        self.arrive();
        self.value.as_str().ok_or_else(|| self.misfit(expected))
    }

    /// What it is, in serde's terms.
    fn scalar(&self) -> Result<Unexpected<'_>, Error> {
        self.arrive();
        let too_large = || de::Error::custom("the number is too large");
        Ok(match &self.value {
            DeValue::String(text) => Unexpected::Str(text),
            DeValue::Boolean(truth) => Unexpected::Bool(*truth),
            DeValue::Integer(whole) => (i64::from_str_radix(whole.as_str(), whole.radix())
                .map(Unexpected::Signed))
            .or_else(|_| u64::from_str_radix(whole.as_str(), whole.radix()).map(Unexpected::Unsigned))
            .map_err(|_| too_large())?,
            DeValue::Float(written) => {
                let is_as_written = |number: &f64| !number.is_infinite() || written.as_str().contains("inf");
                Unexpected::Float(written.as_str().parse().ok().filter(is_as_written).ok_or_else(too_large)?)
            }
            DeValue::Array(_) => Unexpected::Seq,
            DeValue::Table(_) | DeValue::Datetime(_) => Unexpected::Map,
        })
    }

    fn misfit(&self, expected: &dyn de::Expected) -> Error {
        self.scalar().map_or_else(|error| error, |found| de::Error::invalid_type(found, expected))
    }
}

impl<'a> Deserializer<'a> for Node<'a> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.scalar()? {
            Unexpected::Str(text) => visitor.visit_str(text),
            Unexpected::Bool(truth) => visitor.visit_bool(truth),
            Unexpected::Signed(whole) => visitor.visit_i64(whole),
            Unexpected::Unsigned(whole) => visitor.visit_u64(whole),
            Unexpected::Float(number) => visitor.visit_f64(number),
            Unexpected::Seq => self.deserialize_seq(visitor),
            _ => self.deserialize_map(visitor),
        }
    }

    fn deserialize_identifier<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        let text = self.text(&visitor)?;
        visitor.visit_str(text)
    }

    fn deserialize_seq<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        SeqDeserializer::new(self.items(&visitor)?).deserialize_any(visitor)
    }

    fn deserialize_map<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        let entries = self.entries(&visitor)?;
        visitor.visit_map(entries)
    }

    fn deserialize_struct<V: Visitor<'a>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'a>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        if self.value.as_table().is_none_or(|table| table.len() != 1) {
            return visitor.visit_enum(StrDeserializer::new(self.text(&"a word in quotes")?));
        }
        let entries = self.entries(&visitor)?;
        visitor.visit_enum(MapAccessDeserializer::new(entries))
    }

    fn deserialize_unit<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        let is_empty = self.value.as_table().is_some_and(DeTable::is_empty);
        if is_empty { visitor.visit_unit() } else { Err(self.misfit(&"no further keys")) }
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    serde::forward_to_deserialize_any! {
        <W: Visitor<'a>>
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit_struct tuple tuple_struct ignored_any
    }
}

impl<'a> IntoDeserializer<'a> for Node<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// toml's error can show the line, but takes its place only from a value that is refused.
fn located(error: Error, place: Range<usize>) -> toml::de::Error {
    struct Refusal(Error);

    impl Visitor<'_> for Refusal {
        type Value = std::convert::Infallible;

        fn expecting(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
            Ok(())
        }

        fn visit_bool<E: de::Error>(self, _: bool) -> Result<Self::Value, E> {
            Err(E::custom(self.0))
        }
    }

    let Err(error) =
        ValueDeserializer::from(Spanned::new(place, DeValue::Boolean(false))).deserialize_any(Refusal(error));
    error
}
