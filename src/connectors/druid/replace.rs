//! Replacing whole segment intervals while the stream runs.
//!
//! A replacement wipes what Druid has published of an interval, so its input must stand for exactly
//! the rows that Druid has read. Those are recomputed up to a cut, and the supervisor is then
//! suspended somewhere after that cut. The few rows in between are copied from the topic. Later
//! rows wait there until the supervisor resumes.
//!
//! A register names the batch task while the supervisor is held. Whoever finds it abandoned makes
//! sure that the task is over or can never start, and only then resumes.

use std::any::Any;
use std::sync::atomic::Ordering::Relaxed;

use std::ops::Range;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::config::Config;
use super::datasource::Druid;

use super::overlord::Reply;
use super::spool::Spool;
use super::supervisor::{LOOK_EVERY, Offsets, Supervisor, offsets_read, reaches};
use crate::codec::stored;
use crate::error::{Error, Result};
use crate::plan::{Binding, Outlet};
use crate::register::{self, Certainty, Registers, Versioned};
use crate::retry::{self, forever};
use crate::settings::Place;
use crate::time::Time;

const REPORT_PATIENCE: Duration = Duration::from_secs(20);
const SHOW_LIFE_EVERY: Duration = Duration::from_secs(1);
const ABANDONED_AFTER_MILLIS: i64 = 10_000;

/// Who holds the supervisor.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Hold {
    task: String,
    seen: Time,
}

/// The point in the topic up to which a replacement's rows have been recomputed.
pub(crate) struct Cut {
    /// Where the beam's own rows end.
    pub ends: Offsets,
    /// Where each partition ended a moment earlier. One that the beam has not written to may have
    /// rows of a predecessor up to there.
    pub tops: Offsets,
}

pub(crate) struct Replacer {
    druid: Arc<Druid>,
    config: Arc<Config>,
    register: String,
    registers: Arc<dyn Registers>,
}

impl Replacer {
    pub(crate) fn open(outlet: Arc<dyn Outlet>, binding: &Binding<'_>) -> Result<Self> {
        match ((outlet as Arc<dyn Any + Send + Sync>).downcast::<Druid>(), binding.place, &binding.registers) {
            (Ok(druid), Some(Place::Druid(remote)), Some(registers)) => Ok(Self::with(
                &druid,
                &Arc::new(Config::read(remote, druid.partitions, binding)?),
                binding.name,
                Arc::clone(registers),
            )),
            _ => Err(Error::Usage(format!(
                "only a Druid beam can be replaced; bind `{}` with --beam to druid://",
                binding.name
            ))),
        }
    }

    pub(super) fn with(druid: &Arc<Druid>, config: &Arc<Config>, beam: &str, registers: Arc<dyn Registers>) -> Self {
        Self { druid: Arc::clone(druid), config: Arc::clone(config), register: format!("replace/{beam}"), registers }
    }

    fn supervisor(&self) -> Supervisor<'_> {
        Supervisor { config: &self.config }
    }

    /// Refuses times that are not whole segments, and code whose spec is not the one that runs.
    pub(crate) async fn check(&self, times: &Range<Time>) -> Result<()> {
        // A row of an earlier spec may be stamped as coarsely as that one's segments.
        let granularity =
            self.supervisor().past_granularities().await?.into_iter().fold(self.druid.segment_granularity, Ord::max);
        if let Some(time) = [times.start, times.end].into_iter().find(|time| granularity.floor(*time) != *time) {
            let before = granularity.floor(time);
            return Err(Error::Usage(format!(
                "segments are replaced whole, and {time} is within one ({granularity:?}, from {before})"
            )));
        }
        let topic_id = self.config.topics.with(|topics| topics.find()).await?.unwrap_or_default();
        let wanted = self.supervisor().spec(&self.druid, &topic_id);
        match self.supervisor().current().await? {
            Some(current) if current["context"] != wanted["context"] => {}
            Some(current) if current["suspended"] == true && self.hold().await?.value.is_none() => {
                return Err(Error::refused(
                    &self.config.overlord.place,
                    "its supervisor has been suspended; resume it first",
                ));
            }
            Some(_) => return Ok(()),
            None => {}
        }
        Err(Error::Mismatch(format!(
            "{} does not run this code's spec; `run` this code before replacing with it",
            self.config.overlord.place
        )))
    }

    /// The epochs of the latest markers from the offset `from` on, with their offsets and ends.
    pub(crate) async fn markers(&self, from: Option<i64>) -> Result<Vec<(i64, u64, Offsets)>> {
        let markers = forever(|| self.config.topics.with(move |topics| topics.markers(from))).await?;
        Ok(markers.into_iter().map(|(offset, marker)| (offset, marker.receipt.epoch, marker.ends)).collect())
    }

    pub(crate) async fn tops(&self) -> Result<Offsets> {
        forever(|| self.config.topics.with(|topics| topics.tops())).await
    }

    pub(crate) fn spool(&self, times: Range<Time>) -> Result<Spool> {
        Spool::new(self.config.staging.as_deref(), times)
    }

    /// Replaces the spool's times with its rows, which stand for the topic up to `cut`.
    pub(crate) async fn replace(&self, spool: Arc<Spool>, mut cut: Cut) -> Result<()> {
        if spool.staged && spool.rows() > 0 {
            self.check_readable(&spool).await?;
        }
        loop {
            let mut task = self.take_hold().await?;
            let outcome = tokio::select! {
                outcome = self.replace_once(&task, &spool, &mut cut) => outcome,
                lost = self.show_life(&task) => Err(lost),
            };
            // Our `suspend` may have come after the `resume` of whoever took us for dead.
            if self.hold().await?.value.is_none_or(|hold| hold.task != task) {
                task = self.take_hold().await?;
            }
            while !forever(|| self.release(|hold| hold.task == task)).await? {
                tokio::time::sleep(LOOK_EVERY).await;
            }
            spool.in_use.store(false, Relaxed);
            if outcome? {
                return Ok(());
            }
            tracing::warn!("the supervisor's offsets were not as they should be, so the replacement is tried again");
        }
    }

    /// Druid takes a file that it cannot find for an empty one, and would replace the rows with
    /// nothing. So a task first reads it for an interval that keeps no row.
    async fn check_readable(&self, spool: &Spool) -> Result<()> {
        let id = format!("summerhouse_check_{:016x}", crate::fresh_id());
        let mut spec = self.task(&id, spool)?;
        spec["spec"]["dataSchema"]["granularitySpec"]["intervals"] = json!(["0001-01-01/0002-01-01"]);
        spec["spec"]["dataSchema"]["transformSpec"] = json!({"filter": {"type": "false"}});
        spec["spec"]["ioConfig"]["dropExisting"] = false.into();
        if self.run_task(&id, &spec).await?["thrownAway"] == spool.rows() {
            return Ok(());
        }
        Err(Error::refused(
            &self.config.overlord.place,
            "its tasks cannot read the `staging` folder; it must have the same path for them",
        ))
    }

    /// Returns whether the result is exact.
    async fn replace_once(&self, task: &str, spool: &Arc<Spool>, cut: &mut Cut) -> Result<bool> {
        let supervisor = self.supervisor();
        supervisor.await_offsets(&cut.ends).await?;
        forever(|| supervisor.order("suspend")).await?;
        let Some(published) = self.await_published().await?.filter(|published| reaches(published, &cut.ends)) else {
            return Ok(false);
        };
        for (partition, end) in published.clone() {
            let (start, spool) =
                (cut.ends.get(&partition).or(cut.tops.get(&partition)).copied().unwrap_or(0), Arc::clone(spool));
            if start < end {
                self.config
                    .topics
                    .with(move |topics| topics.read(partition, start..end, |row| spool.add_written(row)))
                    .await?;
                cut.ends.insert(partition, end);
            }
        }
        spool.in_use.store(true, Relaxed);
        let taken = &self.run_task(task, &self.task(task, spool)?).await?["processed"];
        if *taken != spool.rows() {
            let problem = format!(
                "task {task} took {taken} of {} rows, so the interval is now short; replace it again",
                spool.rows()
            );
            return Err(Error::refused(&self.config.overlord.place, problem));
        }
        Ok(self.await_published().await?.is_some_and(|now| now == published))
    }

    /// Runs a task to its end, and returns its counts of rows.
    async fn run_task(&self, id: &str, spec: &Value) -> Result<Value> {
        let (overlord, rejected) = (&self.config.overlord, forever(|| self.submit(id, spec)).await?);
        let status = loop {
            match forever(|| self.task_status(id)).await? {
                Some(status) if status["statusCode"] == "RUNNING" => tokio::time::sleep(LOOK_EVERY).await,
                other => break other.unwrap_or_default(),
            }
        };
        if status["statusCode"] != "SUCCESS" || status["type"] != spec["type"] {
            let reason = rejected.as_deref().or(status["errorMsg"].as_str()).unwrap_or("it was taken over");
            return Err(Error::refused(
                &overlord.place,
                format!("task {id} failed: {}", reason.lines().next().unwrap_or_default()),
            ));
        }
        let report = || async {
            let missing = || {
                Error::unavailable(&overlord.place, format!("task {id} succeeded, but has no report to check it by"))
            };
            overlord.get(&["task", id, "reports"], &[]).await?.ok_or_else(missing)
        };
        Ok(retry::within(REPORT_PATIENCE, report).await?["ingestionStatsAndErrors"]["payload"]["rowStats"]["buildSegments"].take())
    }

    /// How far Druid has published once no task reads any more. `None` if it has been resumed.
    async fn await_published(&self) -> Result<Option<Offsets>> {
        let (overlord, supervisor) = (&self.config.overlord, self.supervisor());
        loop {
            let mut idle = true;
            for state in ["waiting", "pending", "running"] {
                let query = [("datasource", &*self.config.datasource), ("type", "index_kafka"), ("state", state)];
                let tasks = forever(|| overlord.get(&["tasks"], &query)).await?;
                idle &= tasks.as_ref().and_then(Value::as_array).is_some_and(Vec::is_empty);
            }
            let report = forever(|| supervisor.report()).await?;
            if report["suspended"] != true {
                return Ok(None);
            }
            if idle
                && report["state"] == "SUSPENDED"
                && report["minimumLag"].as_object().is_some_and(|lags| !lags.is_empty())
            {
                return Ok(Some(offsets_read(&report)));
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    fn task(&self, id: &str, spool: &Spool) -> Result<Value> {
        let mut schema = self.druid.data_schema(&self.config.datasource);
        schema["granularitySpec"]["intervals"] = json!([format!("{}/{}", spool.times.start, spool.times.end)]);
        Ok(json!({"type": "index_parallel", "id": id, "spec": {
            "dataSchema": schema,
            "ioConfig": {"type": "index_parallel", "inputSource": spool.source()?, "inputFormat": {"type": "json"}, "dropExisting": true},
            "tuningConfig": {"type": "index_parallel", "maxParseExceptions": 0, "awaitSegmentAvailabilityTimeoutMillis": 600_000},
        }}))
    }

    /// Submits a task unless one has its id. Returns Druid's reason if there is then none.
    async fn submit(&self, id: &str, spec: &Value) -> Result<Option<String>> {
        match self.config.overlord.post(&["task"], Some(spec)).await? {
            Reply::Declined(_, reason) if self.task_status(id).await?.is_none() => Ok(Some(reason)),
            _ => Ok(None),
        }
    }

    async fn task_status(&self, id: &str) -> Result<Option<Value>> {
        Ok(self.config.overlord.get(&["task", id, "status"], &[]).await?.map(|mut answer| answer["status"].take()))
    }

    async fn hold(&self) -> Result<Versioned<Option<Hold>>> {
        let found = forever(|| register::read(&*self.registers, &self.register, Certainty::Acknowledged)).await?;
        Ok(found.unwrap_or(Versioned { version: 0, value: None }))
    }

    async fn set_hold(&self, version: u64, hold: Option<Hold>) -> Result<bool> {
        register::swap_surely(&*self.registers, &self.register, version, &stored::encode(&hold)?).await
    }

    /// Waits for any other replacement to end, and returns the id for this one's task.
    async fn take_hold(&self) -> Result<String> {
        let task = format!("summerhouse_replace_{:016x}", crate::fresh_id());
        for round in 0.. {
            let Versioned { version, value: other } = self.hold().await?;
            if other.is_none() && self.set_hold(version, Some(Hold { task: task.clone(), seen: Time::now() })).await? {
                break;
            }
            if round == 0 {
                tracing::info!("waiting for an earlier replacement to end");
            }
            forever(|| self.end_if_abandoned()).await?;
            tokio::time::sleep(LOOK_EVERY).await;
        }
        Ok(task)
    }

    async fn show_life(&self, task: &str) -> Error {
        let touch = async || match self.hold().await? {
            Versioned { version, value: Some(hold) } if hold.task == task => {
                self.set_hold(version, Some(Hold { seen: Time::now(), ..hold })).await
            }
            _ => Err(Error::refused(&self.config.overlord.place, "this replacement was taken for dead; run it again")),
        };
        loop {
            tokio::time::sleep(SHOW_LIFE_EVERY).await;
            if let Err(error) = touch().await {
                return error;
            }
        }
    }

    pub(super) async fn end_if_abandoned(&self) -> Result<()> {
        self.release(|hold| Time::now().millis() - hold.seen.millis() > ABANDONED_AFTER_MILLIS).await.map(drop)
    }

    /// Ends a hold that `is_due`, if its task is over. Returns whether no such hold is left.
    async fn release(&self, is_due: impl Fn(&Hold) -> bool) -> Result<bool> {
        let Versioned { version, value: Some(hold) } = self.hold().await? else { return Ok(true) };
        if !is_due(&hold) {
            return Ok(true);
        }
        let Some(status) = self.task_status(&hold.task).await? else {
            // Druid takes no second task of one id, so the holder cannot wake up and submit its own.
            let blank = json!({"type": "noop", "id": hold.task, "dataSource": self.config.datasource, "runTime": 1});
            let rejected = self.submit(&hold.task, &blank).await?;
            return rejected.map_or(Ok(false), |reason| Err(Error::unavailable(&self.config.overlord.place, reason)));
        };
        if status["statusCode"] == "RUNNING" && status["type"] != "noop" {
            return Ok(false);
        }
        self.supervisor().order("resume").await?;
        self.set_hold(version, None).await
    }
}
