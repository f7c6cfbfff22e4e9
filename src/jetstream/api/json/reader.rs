//! Fills a type from parsed JSON by Go's rules.

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeSeed, Deserializer, Error, IntoDeserializer, MapAccess, Visitor};

use super::error::JsonError;
use super::node::Node;

#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub node: &'a Node,
    pub is_strict: bool,
}

impl<'a> Reader<'a> {
    fn at(self, node: &'a Node) -> Self {
        Self { node, ..self }
    }

    /// In an array or a map, `null` is the zero of whatever type is wanted.
    fn or_zero<'de, V: Visitor<'de>>(self, zero: Node, visitor: V) -> Result<V::Value, JsonError> {
        let node = if matches!(self.node, Node::Null) { &zero } else { self.node };
        Reader { node, ..self }.deserialize_any(visitor)
    }
}

impl<'de> Deserializer<'de> for Reader<'_> {
    type Error = JsonError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, JsonError> {
        match self.node {
            Node::Null => visitor.visit_unit(),
            Node::Bool(value) => visitor.visit_bool(*value),
            Node::Unsigned(value) => visitor.visit_u64(*value),
            Node::Signed(value) => visitor.visit_i64(*value),
            Node::Float(value) => visitor.visit_f64(*value),
            Node::Text(value) => visitor.visit_str(value),
            Node::Array(items) => {
                visitor.visit_seq(SeqDeserializer::new(items.iter().map(|item| self.at(item))))
            }
            Node::Object(fields) => {
                let fields = fields.iter().map(|(name, value)| (name.as_str(), self.at(value)));
                visitor.visit_map(MapDeserializer::new(fields))
            }
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, JsonError> {
        let written = match self.node {
            Node::Object(fields) => &fields[..],
            Node::Null => &[],
            _ => return Err(JsonError::custom("expected an object")),
        };
        let mut fields = Vec::new();
        for (written, value) in written {
            match names.iter().find(|name| name.eq_ignore_ascii_case(written)) {
                None if self.is_strict => return Err(JsonError::unknown_field(written, names)),
                Some(&name) if !matches!(value, Node::Null) => {
                    fields.retain(|(earlier, _)| *earlier != name);
                    fields.push((name, self.at(value)));
                }
                _ => {}
            }
        }
        visitor.visit_map(Fields(&fields))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, JsonError> {
        match self.node {
            Node::Text(word) => visitor.visit_enum(word.as_str().into_deserializer()),
            _ => Err(JsonError::custom("expected a string")),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, JsonError> {
        match self.node {
            Node::Null => visitor.visit_none(),
            _ => visitor.visit_some(self),
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, JsonError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, JsonError> {
        self.or_zero(Node::Text(String::new()), visitor)
    }

    fn deserialize_i64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, JsonError> {
        self.or_zero(Node::Signed(0), visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i128 u8 u16 u32 u64 u128 f32 f64 char str bytes byte_buf unit unit_struct
        seq tuple tuple_struct map identifier ignored_any
    }
}

impl IntoDeserializer<'_, JsonError> for Reader<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// The fields of a struct that are still to be read, under the names that it gives them.
struct Fields<'a>(&'a [(&'static str, Reader<'a>)]);

impl<'de> MapAccess<'de> for Fields<'_> {
    type Error = JsonError;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, JsonError> {
        self.0.first().map(|(name, _)| seed.deserialize(name.into_deserializer())).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, JsonError> {
        let &(name, value) = self.0.split_off_first().expect("its key has been read");
        seed.deserialize(value).map_err(|error| error.within(name))
    }
}
