//! Reads of totals. `openapi.json` describes them.

use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::rejection::{BytesRejection, PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use futures::StreamExt;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::time::Instant;

use crate::cli::args::{parse_time, windows};
use crate::client::Freshness;
use crate::deployment::Deployment;
use crate::error::{Error, Result};
use crate::time::Time;

const MOST_KEYS: usize = 1000;
const KEYS_AT_ONCE: usize = 32;
/// A store that takes longer over one read counts as down.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);

pub(super) fn router(deployment: Arc<Deployment>) -> Router {
    let refuse = |status, text: &'static str| move || async move { Refusal(status, text.into()) };
    Router::new()
        .route("/stores/{store}", get(one).post(many))
        .route("/openapi.json", get(([(header::CONTENT_TYPE, "application/json")], include_str!("openapi.json"))))
        .fallback(refuse(StatusCode::NOT_FOUND, "there is no such path; see /openapi.json"))
        .method_not_allowed_fallback(refuse(StatusCode::METHOD_NOT_ALLOWED, "use GET, or POST for many keys"))
        .with_state(deployment)
}

/// A status, and its cause as `{"error":…}`.
pub(super) struct Refusal(pub StatusCode, pub String);

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(serde_json::json!({ "error": self.1 }))).into_response()
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Usage(_) => StatusCode::BAD_REQUEST,
            Error::NotFound(_) => StatusCode::NOT_FOUND,
            Error::Incomplete(_) => StatusCode::CONFLICT,
            Error::Unavailable { .. } | Error::Refused { .. } => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, error.to_string())
    }
}

macro_rules! rejections {
    ($($rejection:ty),*) => {$(
        impl From<$rejection> for Refusal {
            fn from(rejection: $rejection) -> Self {
                Self(rejection.status(), rejection.body_text())
            }
        }
    )*};
}
rejections!(BytesRejection, PathRejection, QueryRejection);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OneKey {
    key: String,
    #[serde(default)]
    from: String,
    #[serde(default)]
    to: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ManyKeys {
    keys: Vec<Box<RawValue>>,
    from: Option<Time>,
    to: Option<Time>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Found {
    Values(Vec<Box<RawValue>>),
    Results(Vec<ForKey>),
    Error(String),
}

#[derive(Serialize)]
struct ForKey {
    key: Box<RawValue>,
    #[serde(flatten)]
    found: Found,
}

#[derive(Serialize)]
struct Answer {
    #[serde(flatten)]
    found: Found,
    freshness: Freshness,
}

async fn one(
    State(deployment): State<Arc<Deployment>>,
    store: Result<Path<String>, PathRejection>,
    query: Result<Query<OneKey>, QueryRejection>,
) -> Result<Json<Answer>, Refusal> {
    let (Path(store), Query(OneKey { key, from, to })) = (store?, query?);
    // An unescaped `+` of a time's offset arrives as a space.
    let time = |name, text: String| {
        let time = (!text.is_empty())
            .then(|| parse_time(&text).or_else(|error| parse_time(&text.replace(' ', "+")).or(Err(error))));
        time.transpose().map_err(|error| Error::Usage(format!("`{name}`: {error}")))
    };
    let (from, to) = (time("from", from)?, time("to", to)?);
    let freshness = freshness(&deployment, &store).await?;
    Ok(Json(Answer {
        found: values(&deployment, &store, &key, windows(from, to)?, Instant::now() + PATIENCE).await?,
        freshness,
    }))
}

async fn many(
    State(deployment): State<Arc<Deployment>>,
    store: Result<Path<String>, PathRejection>,
    body: Result<Bytes, BytesRejection>,
) -> Result<Json<Answer>, Refusal> {
    let Path(store) = store?;
    let ManyKeys { keys, from, to } =
        serde_json::from_slice(&body?).map_err(|error| Error::Usage(format!("the body: {error}")))?;
    if keys.len() > MOST_KEYS {
        return Err(Refusal(StatusCode::PAYLOAD_TOO_LARGE, format!("a request may have at most {MOST_KEYS} keys")));
    }
    let freshness = freshness(&deployment, &store).await?;
    let (range, deadline) = (windows(from, to)?, Instant::now() + 2 * PATIENCE);
    deployment.check_range(&store, &range)?;
    let reads: Vec<_> = keys.iter().map(|key| values(&deployment, &store, key.get(), range, deadline)).collect();
    let found: Vec<Result<Found>> = futures::stream::iter(reads).buffered(KEYS_AT_ONCE).collect().await;
    let of_the_store =
        found.iter().filter_map(|found| found.as_ref().err()).find(|error| !matches!(error, Error::Usage(_)));
    if let Some(error) = of_the_store.filter(|_| found.iter().all(Result::is_err)) {
        return Err(error.clone().into());
    }
    let result = |(key, found): (_, Result<Found>)| ForKey {
        key,
        found: found.unwrap_or_else(|error| Found::Error(error.to_string())),
    };
    Ok(Json(Answer { found: Found::Results(keys.into_iter().zip(found).map(result).collect()), freshness }))
}

/// It is taken before the values, so that they are at least this fresh.
async fn freshness(deployment: &Deployment, store: &str) -> Result<Freshness> {
    deployment.plan().store(store).map_err(|error| Error::NotFound(error.to_string()))?;
    in_time(Instant::now() + PATIENCE, deployment.freshness()).await
}

async fn values(
    deployment: &Deployment,
    store: &str,
    key: &str,
    range: (Bound<Time>, Bound<Time>),
    deadline: Instant,
) -> Result<Found> {
    let rows = in_time(deadline, deployment.get(store, key, range)).await?;
    rows.iter()
        .map(|row| RawValue::from_string(row.to_string()).map_err(Error::worker))
        .collect::<Result<_>>()
        .map(Found::Values)
}

pub(super) async fn in_time<T>(deadline: Instant, read: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout_at(deadline, read)
        .await
        .unwrap_or_else(|_| Err(Error::unavailable("the store", "it took too long")))
}
