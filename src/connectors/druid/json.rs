//! A datasource in Druid's own words.

use serde_json::{Value, json};

use super::datasource::{Aggregator, Druid, Kind, Number};

/// The field that holds each row's time in epoch milliseconds, whatever the event calls it. So
/// rows that wait in the topic stay readable through any change of schema.
pub(super) const TIME: &str = "__time";
/// Starts the name of a field that holds a metric's partial value.
pub(super) const PARTIAL: &str = "summerhouse:";

impl Aggregator {
    fn to_json(&self) -> Value {
        let mut spec = match &self.kind {
            // Druid's `count` would count rows, each of which may stand for many events.
            Kind::Count => json!({"type": "longSum"}),
            Kind::Number(number, operation) => json!({"type": format!("{}{operation:?}", number.name())}),
            Kind::Sketch(sketch) => sketch.aggregator.clone(),
            Kind::Native(spec) => return spec.clone(),
        };
        (spec["name"], spec["fieldName"]) = (json!(self.name), json!(format!("{PARTIAL}{}", self.name)));
        spec
    }
}

impl Number {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Long => "long",
            Self::Double => "double",
        }
    }
}

impl Druid {
    pub(super) fn data_schema(&self, datasource: &str) -> Value {
        let listed =
            self.dimensions.iter().map(|it| json!({"type": it.number.map_or("string", Number::name), "name": it.name}));
        let spatial = self.spatial.iter().map(|(name, coordinates)| json!({"dimName": name, "dims": coordinates}));
        let mut dimensions =
            json!({"dimensions": listed.collect::<Vec<_>>(), "spatialDimensions": spatial.collect::<Vec<_>>()});
        if self.exclusions.is_some() {
            let listed = |field: &&str| self.dimensions.iter().any(|it| it.name == *field);
            dimensions["dimensionExclusions"] = self.excluded_fields().filter(|field| !listed(field)).collect();
            dimensions["includeAllDimensions"] = true.into();
        }
        json!({
            "dataSource": datasource,
            "timestampSpec": {"column": TIME, "format": "millis"},
            "dimensionsSpec": dimensions,
            "metricsSpec": self.aggregators.iter().map(Aggregator::to_json).collect::<Vec<_>>(),
            "granularitySpec": {
                "segmentGranularity": self.segment_granularity,
                "queryGranularity": self.query_granularity,
                "rollup": self.rollup,
            },
        })
    }

    /// The fields that do not become dimensions merely by being there.
    pub(super) fn excluded_fields(&self) -> impl Iterator<Item = &str> {
        let metrics = self.aggregators.iter().flat_map(|it| [&it.name, &it.field]);
        let named =
            self.exclusions.iter().flatten().chain(self.timestamp.iter().map(|(field, _)| field)).chain(metrics);
        named.map(String::as_str).filter(|field| !field.is_empty())
    }
}
