//! Datasources on the real Druid.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{fresh_name, host};

/// A test that restarts Druid must have it to itself.
pub(crate) static DRUID: tokio::sync::RwLock<()> = tokio::sync::RwLock::const_new(());

pub(crate) fn http() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().unwrap()
}

/// For each value of a dimension, the sums of some metrics.
pub(crate) type Sums = BTreeMap<String, Vec<i64>>;

pub(crate) struct Datasource(pub String);

impl Datasource {
    pub(crate) fn new() -> Self {
        Self(fresh_name())
    }

    pub(crate) fn url(&self) -> String {
        format!("druid://{0}:8081/{1}?kafka={0}:9092", host(), self.0)
    }

    /// `$` in `path` stands for the datasource.
    pub(crate) async fn overlord(&self, method: &str, path: &str) -> Value {
        let url = format!("http://{}:8081/druid/indexer/v1/{}", host(), path.replace('$', &self.0));
        http().request(method.parse().unwrap(), url).send().await.unwrap().json().await.unwrap_or_default()
    }

    /// The ids of its running tasks of a type.
    pub(crate) async fn tasks(&self, kind: &str) -> Vec<String> {
        let tasks = self.overlord("GET", &format!("tasks?datasource=$&state=running&type={kind}")).await;
        tasks.as_array().into_iter().flatten().map(|task| task["id"].as_str().unwrap().into()).collect()
    }

    /// A native query over all time, or nothing while it cannot be answered.
    pub(crate) async fn query(&self, mut query: Value) -> Option<Vec<Value>> {
        (query["dataSource"], query["intervals"], query["granularity"]) =
            (json!(self.0), json!(["1000/3000"]), json!("all"));
        http().post(format!("http://{}:8082/druid/v2", host())).json(&query).send().await.ok()?.json().await.ok()
    }

    pub(crate) async fn sums(&self, dimension: &str, metrics: &[&str]) -> Sums {
        let sums: Vec<_> =
            metrics.iter().map(|name| json!({"type": "longSum", "name": name, "fieldName": name})).collect();
        let rows = self.query(json!({"queryType": "groupBy", "dimensions": [dimension], "aggregations": sums})).await;
        let row = |row: &Value| {
            let sums = metrics.iter().map(|name| row["event"][name].as_i64().unwrap_or(0)).collect();
            (row["event"][dimension].as_str().unwrap_or("null").to_owned(), sums)
        };
        rows.iter().flatten().map(row).collect()
    }

    /// Waits for the Broker, which hears of segments a moment late.
    pub(crate) async fn await_sums(&self, dimension: &str, metrics: &[&str], wanted: &Sums) {
        let began = std::time::Instant::now();
        loop {
            let found = self.sums(dimension, metrics).await;
            if found == *wanted {
                return;
            }
            // On a busy machine, a cold Druid takes a minute to start its first task.
            assert!(began.elapsed().as_secs() < 150, "Druid has {found:?}, not {wanted:?}");
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    }

    /// Frees its task slots.
    pub(crate) async fn terminate(&self) {
        self.overlord("POST", "supervisor/$/terminate").await;
    }
}

pub(crate) fn sums<const N: usize>(rows: &[(&str, [i64; N])]) -> Sums {
    rows.iter().map(|(value, sums)| (value.to_string(), sums.to_vec())).collect()
}
