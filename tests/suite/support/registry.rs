//! A stand-in for Confluent's Schema Registry, on loopback. It checks neither schemas nor their compatibility.
//!
//! Its routes, bodies and error codes follow Confluent's API reference and server source, and
//! Confluent's Python client registers and reads schemas through it. It uses nothing else of the suite.

use std::sync::Arc;

use axum::extract::{Path, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::prelude::*;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

#[derive(Default)]
pub(crate) struct Contents {
    /// Each has `schema`, and perhaps `references`. Ids count from 1.
    schemas: Vec<Value>,
    /// Each version's subject and id.
    versions: Vec<(String, usize)>,
    /// The `user:password` that it demands.
    pub login: Option<String>,
    /// The statuses that the next requests fail with, last first.
    pub failures: Vec<u16>,
    pub requests: usize,
}

type Shared = Arc<Mutex<Contents>>;

/// It serves from a thread of its own until it is dropped.
pub(crate) struct Registry {
    pub address: std::net::SocketAddr,
    contents: Shared,
    _running: tokio::sync::oneshot::Sender<()>,
}

impl Registry {
    pub(crate) fn start() -> Self {
        let (listener, contents) = (std::net::TcpListener::bind("127.0.0.1:0").unwrap(), Shared::default());
        listener.set_nonblocking(true).unwrap();
        let routes = Router::new()
            .route("/schemas/ids/{id}", get(by_id))
            .route("/subjects/{subject}/versions", post(register))
            .route("/subjects/{subject}/versions/{version}", get(by_version))
            .fallback(async || complaint(404, 404, "HTTP 404 Not Found"))
            .layer(middleware::from_fn_with_state(contents.clone(), admit))
            .with_state(contents.clone());
        let (address, (running, dropped)) = (listener.local_addr().unwrap(), tokio::sync::oneshot::channel());
        let serve = async move {
            tokio::select! {
                _ = axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), routes) => {}
                _ = dropped => {}
            }
        };
        std::thread::spawn(|| {
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(serve)
        });
        Self { address, contents, _running: running }
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub(crate) fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock()
    }

    /// Registers `schema`, which refers to the first version of each of `references`, and returns its id.
    pub(crate) fn add(&self, subject: &str, schema: &str, references: &[&str]) -> u32 {
        let references: Vec<_> = references.iter().map(|it| json!({"name": it, "subject": it, "version": 1})).collect();
        self.contents().add(subject, &json!({"schema": schema, "references": references})) as u32
    }
}

impl Contents {
    fn add(&mut self, subject: &str, request: &Value) -> usize {
        let mut schema = json!({"schema": request["schema"]});
        if request["references"].as_array().is_some_and(|references| !references.is_empty()) {
            schema["references"] = request["references"].clone();
        }
        let id = 1 + self.schemas.iter().position(|known| *known == schema).unwrap_or(self.schemas.len());
        self.schemas.extend((id > self.schemas.len()).then_some(schema));
        if !self.versions.contains(&(subject.into(), id)) {
            self.versions.push((subject.into(), id));
        }
        id
    }
}

fn complaint(status: u16, code: u32, message: &str) -> Response {
    (StatusCode::from_u16(status).unwrap(), Json(json!({"error_code": code, "message": message}))).into_response()
}

async fn admit(State(contents): State<Shared>, request: Request, next: Next) -> Response {
    let refusal = {
        let mut contents = contents.lock();
        contents.requests += 1;
        let wanted = contents.login.as_ref().map(|login| format!("Basic {}", BASE64_STANDARD.encode(login)));
        let given = request.headers().get(header::AUTHORIZATION);
        let is_stranger = wanted.is_some_and(|wanted| given.is_none_or(|given| *given != *wanted));
        contents.failures.pop().or(is_stranger.then_some(401))
    };
    match refusal {
        Some(status) => complaint(status, status.into(), "Refused"),
        None => next.run(request).await,
    }
}

async fn by_id(State(contents): State<Shared>, Path(id): Path<usize>) -> Response {
    match contents.lock().schemas.get(id.wrapping_sub(1)) {
        Some(schema) => Json(schema).into_response(),
        None => complaint(404, 40403, &format!("Schema {id} not found")),
    }
}

async fn by_version(State(contents): State<Shared>, Path((subject, version)): Path<(String, usize)>) -> Response {
    let contents = contents.lock();
    let ids: Vec<_> = contents.versions.iter().filter(|(known, _)| *known == subject).map(|(_, id)| *id).collect();
    match ids.get(version.wrapping_sub(1)) {
        Some(id) => {
            let mut found = contents.schemas[id - 1].clone();
            (found["subject"], found["version"], found["id"]) = (json!(subject), json!(version), json!(id));
            Json(found).into_response()
        }
        None if ids.is_empty() => complaint(404, 40401, &format!("Subject '{subject}' not found.")),
        None => complaint(404, 40402, &format!("Version {version} not found.")),
    }
}

async fn register(State(contents): State<Shared>, Path(subject): Path<String>, Json(body): Json<Value>) -> Response {
    Json(json!({"id": contents.lock().add(&subject, &body)})).into_response()
}
