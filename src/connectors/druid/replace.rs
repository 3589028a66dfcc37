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
use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::config::Config;
use super::datasource::Druid;
use super::json::TIME;
use super::overlord::Reply;
use super::supervisor::{LOOK_EVERY, Offsets, Supervisor, offsets_read, reaches};
use crate::codec::stored;
use crate::error::{Error, Result};
use crate::plan::{Binding, Outlet};
use crate::register::{self, Certainty, Registers, Versioned};
use crate::retry::forever;
use crate::settings::Place;
use crate::time::Time;

/// Input up to this size goes into the task itself, which Druid keeps in its metadata store.
const LARGEST_INLINE: u64 = 16 << 20;
const SHOW_LIFE_EVERY: Duration = Duration::from_secs(1);
const ABANDONED_AFTER_MILLIS: i64 = 10_000;

/// Who holds the supervisor.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Hold {
    task: String,
    seen: Time,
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
        let granularity = self.druid.segment_granularity;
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

    pub(crate) fn spool(&self, times: Range<Time>) -> Result<Spool> {
        let folder = self.config.staging.clone().unwrap_or_else(std::env::temp_dir);
        let path = std::path::absolute(folder.join(format!("summerhouse-{:016x}.json", crate::fresh_id())))
            .map_err(|error| Error::refused(folder.display(), error))?;
        let file = File::create_new(&path).map_err(|error| Error::refused(path.display(), error))?;
        let limit = if self.config.staging.is_some() { u64::MAX } else { LARGEST_INLINE };
        Ok(Spool { path, times, limit, state: Mutex::new((BufWriter::new(file), 0, 0)) })
    }

    /// Replaces the spool's times with its rows, which stand for the topic up to `cut`.
    pub(crate) async fn replace(&self, spool: Arc<Spool>, mut cut: Offsets) -> Result<()> {
        loop {
            let task = self.take_hold().await?;
            let outcome = tokio::select! {
                outcome = self.replace_once(&task, &spool, &mut cut) => outcome,
                lost = self.show_life(&task) => Err(lost),
            };
            while !forever(|| self.release(|hold| hold.task == task)).await? {
                tokio::time::sleep(LOOK_EVERY).await;
            }
            if outcome? {
                return Ok(());
            }
            tracing::warn!("the supervisor's offsets were not as they should be, so the replacement is tried again");
        }
    }

    /// Returns whether the result is exact.
    async fn replace_once(&self, task: &str, spool: &Arc<Spool>, cut: &mut Offsets) -> Result<bool> {
        let supervisor = self.supervisor();
        supervisor.await_offsets(cut).await?;
        forever(|| supervisor.order("suspend")).await?;
        let Some(published) = self.await_published().await?.filter(|published| reaches(published, cut)) else {
            return Ok(false);
        };
        for (partition, end) in published.clone() {
            let (offsets, spool) = (cut.get(&partition).copied().unwrap_or(0)..end, Arc::clone(spool));
            self.config
                .topics
                .with(move |topics| topics.read(partition, offsets, |row| spool.add_written(row)))
                .await?;
            cut.insert(partition, end);
        }
        let spec = self.task(task, spool)?;
        let rejected = forever(|| self.submit(task, &spec)).await?;
        let status = loop {
            match forever(|| self.task_status(task)).await? {
                Some(status) if status["statusCode"] == "RUNNING" => tokio::time::sleep(LOOK_EVERY).await,
                other => break other.unwrap_or_default(),
            }
        };
        if status["statusCode"] != "SUCCESS" || status["type"] != spec["type"] {
            let reason = rejected
                .as_deref()
                .or(status["errorMsg"].as_str())
                .unwrap_or("it was taken over")
                .lines()
                .next()
                .unwrap_or_default();
            return Err(Error::refused(&self.config.overlord.place, format!("task {task} failed: {reason}")));
        }
        Ok(self.await_published().await?.is_some_and(|now| now == published))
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

/// The rows of a replacement, in a file that is deleted with this.
pub(crate) struct Spool {
    path: PathBuf,
    times: Range<Time>,
    limit: u64,
    /// The file, its bytes and its rows.
    state: Mutex<(BufWriter<File>, u64, u64)>,
}

impl Spool {
    /// Keeps `row` if its time is one of those that are replaced.
    pub(crate) fn add(&self, millis: i64, row: &[u8]) -> Result<()> {
        if !self.times.contains(&Time::saturating(millis)) {
            return Ok(());
        }
        let (file, bytes, rows) = &mut *self.state.lock();
        (*bytes, *rows) = (*bytes + row.len() as u64 + 1, *rows + 1);
        if *bytes > self.limit {
            let way_out = "replace less at a time, or add staging=FOLDER to the beam's URL, with a folder that Druid's tasks can read";
            return Err(Error::Usage(format!("the rows are over the 16 MiB that a task can carry; {way_out}")));
        }
        file.write_all(row)
            .and_then(|()| file.write_all(b"\n"))
            .map_err(|error| Error::refused(self.path.display(), error))
    }

    /// Keeps a row from the topic. Druid skipped any that has no time.
    fn add_written(&self, row: &[u8]) -> Result<()> {
        let millis = serde_json::from_slice::<Value>(row).ok().and_then(|row| row[TIME].as_i64());
        millis.map_or(Ok(()), |millis| self.add(millis, row))
    }

    pub(crate) fn rows(&self) -> u64 {
        self.state.lock().2
    }

    fn source(&self) -> Result<Value> {
        let (file, bytes, _) = &mut *self.state.lock();
        let refuse = |error| Error::refused(self.path.display(), error);
        file.flush().map_err(refuse)?;
        Ok(match *bytes {
            // Druid takes no empty input, so it gets a row from outside the interval.
            0 => json!({"type": "inline", "data": json!({TIME: self.times.end.millis()}).to_string()}),
            _ if self.limit == u64::MAX => json!({"type": "local", "files": [self.path]}),
            _ => json!({"type": "inline", "data": std::fs::read_to_string(&self.path).map_err(refuse)?}),
        })
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}
