//! The schemas that records were written with, as one worker has parsed them.

use std::cell::OnceCell;
use std::sync::Arc;

use hashbrown::HashMap;
use serde_avro_fast::Schema;
use serde_avro_fast::schema::{LogicalType, RegularType, SchemaKey, SchemaMut, SchemaNode};
use serde_json::Value;

use crate::codec::{Schemas, Undecoded};
use crate::error::Error;

const MOST_KEPT: usize = 1000;

/// A schema, or why it cannot be used.
type Parsed = Result<Writer, String>;

#[derive(Default)]
pub(crate) struct Writers {
    registry: Option<Arc<dyn Schemas>>,
    known: HashMap<u32, Parsed>,
    /// Events borrow from `known`, so a schema that is new waits here until its first record is done.
    fetched: OnceCell<Box<(u32, Parsed)>>,
}

impl Writers {
    pub(crate) fn new(registry: Option<Arc<dyn Schemas>>) -> Self {
        Self { registry, ..Self::default() }
    }

    #[inline]
    pub(crate) fn settle(&mut self) {
        if let Some(fetched) = self.fetched.take() {
            if self.known.len() >= MOST_KEPT {
                self.known.clear();
            }
            self.known.insert(fetched.0, fetched.1);
        }
    }

    #[inline]
    pub(super) fn get(&self, id: u32) -> Result<&Writer, Undecoded> {
        let parsed = self.known.get(&id).map_or_else(|| self.fetch(id), Ok)?;
        parsed.as_ref().map_err(|reason| reason.clone().into())
    }

    #[cold]
    fn fetch(&self, id: u32) -> Result<&Parsed, Undecoded> {
        let unset = || Error::Usage("Avro records name their schemas by id; pass --schema-registry URL".into());
        let registry = self.registry.as_ref().ok_or_else(unset).map_err(Undecoded::Stop)?;
        let text = registry.find(id).map_err(Undecoded::Stop)?;
        let text = text.ok_or_else(|| format!("the Schema Registry has no schema {id}"))?;
        let parsed = Writer::parse(&text, &registry.references(id).map_err(Undecoded::Stop)?)
            .map_err(|error| format!("schema {id} cannot be read as Avro: {error}"));
        match &**self.fetched.get_or_init(|| Box::new((id, parsed))) {
            (fetched, parsed) if *fetched == id => Ok(parsed),
            _ => Err(Undecoded::Stop(Error::Usage("a format decoded two Avro values from one record".into()))),
        }
    }
}

pub(super) struct Writer {
    pub schema: Schema,
    /// The first is the root, and they refer to each other by their places here.
    pub nodes: Vec<Node>,
}

/// What has to be known of a type in a schema to fit its values to Rust's types.
pub(super) enum Node {
    Null,
    Plain,
    /// A number that is so many milliseconds once it is multiplied and divided by these.
    Instant {
        times: i64,
        per: i64,
    },
    Symbols(Vec<String>),
    /// An array or a map.
    Collection(usize),
    Record {
        name: String,
        fields: Vec<usize>,
    },
    /// Each branch under the name that the library gives it.
    Union(Vec<(String, usize)>),
}

impl Writer {
    fn parse(text: &str, references: &[String]) -> Result<Self, Box<dyn std::error::Error>> {
        let references: Vec<_> = references.iter().map(|text| with_scales(text)).collect::<Result<_, _>>()?;
        let mut schema = SchemaMut::from_schemata(&with_scales(text)?, references)?;
        let mut nodes: Vec<Node> = schema.nodes().iter().map(Node::of).collect();
        // The library is left only the logical types that change how bytes are read.
        for node in schema.nodes_mut() {
            node.logical_type.take_if(|logical| match node.type_ {
                RegularType::Bytes => !matches!(logical, LogicalType::Decimal(_) | LogicalType::BigDecimal),
                RegularType::Fixed(_) => !matches!(logical, LogicalType::Decimal(_)),
                _ => true,
            });
        }
        for (node, parsed) in nodes.iter_mut().zip(schema.nodes()) {
            if let RegularType::Union(union) = &parsed.type_ {
                let branch = |key: &SchemaKey| (branch_name(&schema[*key]).to_owned(), key.idx());
                *node = Node::Union(union.variants.iter().map(branch).collect());
            }
        }
        Ok(Self { schema: schema.freeze()?, nodes })
    }
}

impl Node {
    fn of(node: &SchemaNode) -> Self {
        let logical = node.logical_type.as_ref().map_or("", |logical| logical.as_str().trim_start_matches("local-"));
        match (&node.type_, logical) {
            (RegularType::Null, _) => Self::Null,
            (RegularType::Int, "date") => Self::Instant { times: 86_400_000, per: 1 },
            (RegularType::Long, "timestamp-micros") => Self::Instant { times: 1, per: 1000 },
            (RegularType::Long, "timestamp-nanos") => Self::Instant { times: 1, per: 1_000_000 },
            (RegularType::Enum(listed), _) => Self::Symbols(listed.symbols.clone()),
            (RegularType::Array(array), _) => Self::Collection(array.items.idx()),
            (RegularType::Map(map), _) => Self::Collection(map.values.idx()),
            (RegularType::Record(record), _) => Self::Record {
                name: record.name.name().into(),
                fields: record.fields.iter().map(|field| field.type_.idx()).collect(),
            },
            _ => Self::Plain,
        }
    }
}

fn branch_name(node: &SchemaNode) -> &str {
    match (&node.type_, &node.logical_type) {
        (RegularType::Null, _) => "Null",
        (RegularType::Boolean, _) => "Boolean",
        (RegularType::Int, _) => "Int",
        (RegularType::Long, _) => "Long",
        (RegularType::Float, _) => "Float",
        (RegularType::Double, _) => "Double",
        (RegularType::Bytes, Some(LogicalType::BigDecimal)) => "BigDecimal",
        (RegularType::Bytes, Some(_)) => "Decimal",
        (RegularType::Bytes, None) => "Bytes",
        (RegularType::String, _) => "String",
        (RegularType::Array(_), _) => "Array",
        (RegularType::Map(_), _) => "Map",
        (named, _) => named.name().map_or("", |name| name.fully_qualified_name()),
    }
}

/// Avro lets a decimal leave out its scale, and the library does not.
fn with_scales(text: &str) -> serde_json::Result<String> {
    fn complete(json: &mut Value) {
        match json {
            Value::Array(items) => items.iter_mut().for_each(complete),
            Value::Object(object) if object.get("logicalType").is_some_and(|logical| logical == "decimal") => {
                object.entry("scale").or_insert(0.into());
            }
            Value::Object(object) => object.values_mut().for_each(complete),
            _ => {}
        }
    }
    let mut json = serde_json::from_str(text)?;
    complete(&mut json);
    Ok(json.to_string())
}
