//! A session on one keyspace, with errors sorted into those that a retry can cure and the rest.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use scylla::client::execution_profile::ExecutionProfile;
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::deserialize::row::DeserializeRow;
use scylla::errors::{
    ConnectionError, ConnectionPoolError, ConnectionSetupRequestErrorKind as Setup, DbError, ExecutionError,
    MetadataError, NewSessionError, PrepareError, RequestAttemptError,
};
use scylla::policies::load_balancing::{DefaultPolicy, NodeIdentifier, SingleTargetLoadBalancingPolicy};
use scylla::policies::retry::FallthroughRetryPolicy;
use scylla::response::query_result::{QueryResult, QueryRowsResult};
use scylla::serialize::batch::BatchValues;
use scylla::serialize::row::SerializeRow;
use scylla::statement::batch::{Batch, BatchType};
use scylla::statement::prepared::PreparedStatement;
use scylla::statement::{Consistency, SerialConsistency, Statement};
use scylla::value::{CqlValue, Row};

use super::config::{Config, Replication};
use crate::connectors::Access;
use crate::error::{Error, Result};

pub(super) struct Keyspace {
    session: Session,
    name: String,
    pub place: String,
    /// The level at which a read settles open compare-and-sets.
    pub serial: Consistency,
}

impl Keyspace {
    pub(super) async fn connect(config: &Config) -> Result<Self> {
        let (serial, serial_read) = match config.consistency {
            Consistency::LocalQuorum => (SerialConsistency::LocalSerial, Consistency::LocalSerial),
            _ => (SerialConsistency::Serial, Consistency::Serial),
        };
        let mut balancing = DefaultPolicy::builder();
        if let Some(datacenter) = &config.datacenter {
            balancing = balancing.prefer_datacenter(datacenter.clone()).permit_dc_failover(false);
        }
        let profile = ExecutionProfile::builder()
            .consistency(config.consistency)
            .serial_consistency(Some(serial))
            .load_balancing_policy(balancing.build());
        let mut builder = SessionBuilder::new()
            .known_nodes(&config.hosts)
            .default_execution_profile_handle(profile.build().into_handle())
            .keyspaces_to_fetch([&config.keyspace])
            .keepalive_interval(Duration::from_secs(5))
            .keepalive_timeout(Duration::from_secs(10))
            .tls_context(config.tls.clone());
        if let Some((username, password)) = &config.login {
            builder = builder.user(username, password);
        }
        let session = builder.build().await.map_err(|error| explain_connect(&config.place, &error))?;
        // If its first look at the cluster fails, the driver makes up nodes that have no datacenter and no keyspaces.
        if session.get_cluster_state().get_nodes_info().iter().all(|node| node.datacenter.is_none()) {
            session.refresh_metadata().await.map_err(|error| explain_connect(&config.place, &error.into()))?;
        }
        let keyspace =
            Self { session, name: config.keyspace.clone(), place: config.place.clone(), serial: serial_read };
        keyspace.check_datacenter(config)?;
        Ok(keyspace)
    }

    fn nodes_by_datacenter(&self) -> BTreeMap<String, usize> {
        let mut nodes = BTreeMap::new();
        for node in self.session.get_cluster_state().get_nodes_info() {
            *nodes.entry(node.datacenter.clone().unwrap_or_default()).or_default() += 1;
        }
        nodes
    }

    /// Local quorums in two datacenters do not overlap, so one must be chosen.
    fn check_datacenter(&self, config: &Config) -> Result<()> {
        let known: Vec<String> = self.nodes_by_datacenter().into_keys().collect();
        match &config.datacenter {
            Some(chosen) if known.contains(chosen) => Ok(()),
            None if known.len() == 1 || config.consistency != Consistency::LocalQuorum => Ok(()),
            _ => Err(Error::Usage(format!("{}: set `datacenter` to one of {}", self.place, known.join(", ")))),
        }
    }

    /// Returns whether all `tables`, given as name and definition, were there already.
    pub(super) async fn create_missing(
        &self,
        config: &Config,
        tables: &[(&str, &str)],
        access: Access,
    ) -> Result<bool> {
        let cluster = self.session.get_cluster_state();
        let known = cluster.get_keyspace(&self.name);
        let mut statements = Vec::new();
        if known.is_none() {
            statements.push(format!(
                "CREATE KEYSPACE IF NOT EXISTS \"{}\" WITH replication = {}",
                self.name,
                self.replication(config)?
            ));
        }
        for (table, definition) in tables {
            if known.is_none_or(|keyspace| !keyspace.tables.contains_key(*table)) {
                statements.push(format!("CREATE TABLE IF NOT EXISTS \"{}\".{table} {definition}", self.name));
            }
        }
        let complete = statements.is_empty();
        if complete || access != Access::Create {
            return Ok(complete);
        }
        // Two nodes that create one table at once give it two ids, and lose what is written under one
        // of them. So all instances ask the same node.
        let node = cluster.get_nodes_info().iter().filter(|node| node.is_connected()).map(|node| node.host_id).min();
        let policy = node.map(|id| SingleTargetLoadBalancingPolicy::new(NodeIdentifier::HostId(id), None));
        for mut statement in statements.into_iter().map(Statement::new) {
            statement.set_load_balancing_policy(policy.clone());
            self.session.query_unpaged(statement, ()).await.map_err(|error| self.explain(error))?;
        }
        // The driver waits only after a change of our own, and another instance may have been quicker.
        self.session.await_schema_agreement().await.map_err(|error| Error::unavailable(&self.place, error))?;
        Ok(complete)
    }

    fn replication(&self, config: &Config) -> Result<String> {
        let nodes = self.nodes_by_datacenter();
        let mut factors = nodes.clone();
        match &config.replication {
            Replication::Default => factors.values_mut().for_each(|nodes| *nodes = 3.min(*nodes)),
            Replication::Everywhere(factor) => factors.values_mut().for_each(|nodes| *nodes = *factor),
            Replication::ByDatacenter(chosen) => factors.clone_from(chosen),
            Replication::Simple(n) => return Ok(format!("{{'class': 'SimpleStrategy', 'replication_factor': {n}}}")),
        }
        if let Some((name, factor)) =
            factors.iter().find(|(name, factor)| nodes.get(*name).is_none_or(|nodes| nodes < factor))
        {
            let problem =
                format!("`replication` asks for {factor} in `{name}`, but the nodes by datacenter are {nodes:?}");
            return Err(Error::Usage(format!("{}: {problem}", self.place)));
        }
        let factors = factors.iter().map(|(name, factor)| format!(", '{}': {factor}", name.replace('\'', "''")));
        Ok(format!("{{'class': 'NetworkTopologyStrategy'{}}}", factors.collect::<String>()))
    }

    /// Prepares `cql`, in which `$.` stands for the keyspace.
    pub(super) async fn prepare(&self, cql: &str) -> Result<PreparedStatement> {
        let cql = cql.replace("$.", &format!("\"{}\".", self.name));
        let mut statement = self.session.prepare(cql).await.map_err(|error| self.explain(error.into()))?;
        if statement.get_statement().contains(" IF ") {
            // The caller must hear of every try at a compare-and-set.
            statement.set_retry_policy(Some(Arc::new(FallthroughRetryPolicy::new())));
        } else {
            statement.set_is_idempotent(true);
        }
        Ok(statement)
    }

    pub(super) async fn execute(
        &self,
        statement: &PreparedStatement,
        values: impl SerializeRow,
    ) -> Result<QueryResult> {
        self.session.execute_unpaged(statement, values).await.map_err(|error| self.explain(error))
    }

    /// Runs a query that limits its own answer.
    pub(super) async fn select(&self, statement: &PreparedStatement, values: impl SerializeRow) -> Result<Rows> {
        self.execute(statement, values).await?.into_rows_result().map(Rows).map_err(Error::damaged)
    }

    /// Runs a query to its end, and hands `each` page.
    pub(super) async fn select_all(
        &self,
        statement: &PreparedStatement,
        values: impl SerializeRow,
        mut each: impl FnMut(Rows) -> Result<()>,
    ) -> Result<()> {
        let mut state = scylla::response::PagingState::start();
        loop {
            let page = self.session.execute_single_page(statement, &values, state).await;
            let (page, next) = page.map_err(|error| self.explain(error))?;
            each(page.into_rows_result().map(Rows).map_err(Error::damaged)?)?;
            match next.into_paging_control_flow() {
                std::ops::ControlFlow::Continue(next) => state = next,
                std::ops::ControlFlow::Break(()) => return Ok(()),
            }
        }
    }

    /// Runs `statement` for each of `count` rows of one partition, as a single mutation.
    pub(super) async fn execute_together(
        &self,
        statement: &PreparedStatement,
        count: usize,
        rows: impl BatchValues,
        stamp: i64,
    ) -> Result<()> {
        let mut batch = Batch::new_with_statements(BatchType::Unlogged, vec![statement.clone().into(); count]);
        batch.set_is_idempotent(true);
        batch.set_timestamp(Some(stamp));
        self.session.batch(&batch, rows).await.map(drop).map_err(|error| self.explain(error))
    }

    /// The nodes, and their shards, that hold the partition of `table` that `statement` goes to.
    pub(super) fn replicas(
        &self,
        table: &str,
        statement: &PreparedStatement,
        values: &impl SerializeRow,
    ) -> Result<Vec<(uuid::Uuid, u32)>> {
        let token = statement.calculate_token(values).map_err(|error| Error::refused(&self.place, error))?;
        let cluster = self.session.get_cluster_state();
        // They only say what is best sent together, so none will do while the driver lacks the keyspace.
        let replicas = token.and_then(|token| cluster.try_get_token_endpoints(&self.name, table, token).ok());
        Ok(replicas.into_iter().flatten().map(|(node, shard)| (node.host_id, shard)).collect())
    }

    /// Runs a conditional `statement` for each of `count` rows of one partition, as one compare-and-set.
    pub(super) async fn swap_together(
        &self,
        statement: &PreparedStatement,
        count: usize,
        rows: impl BatchValues,
    ) -> Result<Rows> {
        let mut batch = Batch::new_with_statements(BatchType::Unlogged, vec![statement.clone().into(); count]);
        batch.set_retry_policy(Some(Arc::new(FallthroughRetryPolicy::new())));
        let reply = self.session.batch(&batch, rows).await.map_err(|error| self.explain(error))?;
        reply.into_rows_result().map(Rows).map_err(Error::damaged)
    }

    fn explain(&self, error: ExecutionError) -> Error {
        let attempt = match &error {
            ExecutionError::BadQuery(_) => return Error::refused(&self.place, error),
            ExecutionError::LastAttemptError(attempt)
            | ExecutionError::PrepareError(PrepareError::AllAttemptsFailed { first_attempt: attempt }) => attempt,
            _ => return Error::unavailable(&self.place, error),
        };
        match attempt {
            RequestAttemptError::DbError(kind, message) if is_final(kind, message) => {
                Error::refused(&self.place, message)
            }
            RequestAttemptError::DbError(_, message) if message.contains("TOO_MANY_TOMBSTONES") => Error::refused(
                &self.place,
                "a read met more deleted or expired rows than `tombstone_failure_threshold` allows; read a narrower \
                 range, or lower the table's `gc_grace_seconds` and compact it",
            ),
            RequestAttemptError::DbError(_, message) => Error::unavailable(&self.place, message),
            RequestAttemptError::SerializationError(_) | RequestAttemptError::CqlRequestSerialization(_) => {
                Error::refused(&self.place, attempt)
            }
            _ => Error::unavailable(&self.place, attempt),
        }
    }
}

fn is_final(error: &DbError, message: &str) -> bool {
    use DbError::{AuthenticationError, ConfigError, Invalid, ProtocolError, SyntaxError, Unauthorized};
    // A node that cannot reach the replicas of its roles answers with the codes of a refusal.
    !message.contains("Unable to perform auth")
        && matches!(error, AuthenticationError | ConfigError | Invalid | ProtocolError | SyntaxError | Unauthorized)
}

fn explain_connect(place: &str, error: &NewSessionError) -> Error {
    let cause = match error {
        NewSessionError::MetadataError(MetadataError::ConnectionPoolError(ConnectionPoolError::Broken {
            last_connection_error,
        })) => last_connection_error,
        NewSessionError::FailedToResolveAnyHostname(_) => return Error::unavailable(place, "its host name is unknown"),
        _ => return Error::unavailable(place, error),
    };
    match cause {
        ConnectionError::ConnectionSetupRequestError(setup) => match &setup.error {
            Setup::MissingAuthentication => Error::refused(place, "it wants a login; set `username` and `password`"),
            Setup::DbError(kind, message) if is_final(kind, message) => Error::refused(place, message),
            _ => Error::unavailable(place, format!("{cause}; is this Cassandra's port, and is `tls` set as it needs?")),
        },
        _ if cause.to_string().contains("certificate verify failed") => {
            Error::refused(place, "its certificate is not trusted or not for its address; check `tls.ca`")
        }
        _ => Error::unavailable(place, cause),
    }
}

pub(super) struct Rows(QueryRowsResult);

impl Rows {
    /// Whether a compare-and-set won. The columns after `[applied]` differ between outcomes and servers.
    pub(super) fn applied(&self) -> Result<bool> {
        match self.parse::<Row>()?.first().and_then(|row| row.columns.first()) {
            Some(Some(CqlValue::Boolean(applied))) => Ok(*applied),
            _ => Err(Error::damaged("a compare-and-set was answered without its outcome")),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.rows_num() == 0
    }

    pub(super) fn parse<'r, R: DeserializeRow<'r, 'r>>(&'r self) -> Result<Vec<R>> {
        self.0.rows().map_err(Error::damaged)?.map(|row| row.map_err(Error::damaged)).collect()
    }
}

/// Splits rows of one partition into requests of a size that the server handles well.
pub(super) fn requests<T>(mut rows: &[T], most_rows: usize, bytes: impl Fn(&T) -> usize) -> Vec<&[T]> {
    const MOST_BYTES: usize = 128 * 1024;
    let mut requests = Vec::new();
    while !rows.is_empty() {
        let mut total = 0;
        let fitting = rows.iter().take(most_rows).take_while(|row| {
            total += bytes(row);
            total <= MOST_BYTES
        });
        let (request, rest) = rows.split_at(fitting.count().max(1));
        requests.push(request);
        rows = rest;
    }
    requests
}
