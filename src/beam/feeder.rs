//! Makes any beam's writes idempotent.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;

use super::{Beam, Messages, Receipt};
use crate::error::{Error, Result};
use crate::retry;

struct State {
    beam: Box<dyn Beam>,
    /// The last receipt, while the beam is open.
    last: Option<Option<Receipt>>,
}

pub(crate) struct Feeder {
    pub name: String,
    state: Mutex<State>,
}

impl Feeder {
    /// Checks the beam, but does not open it.
    pub(crate) async fn new(name: &str, beam: Box<dyn Beam>, patience: Duration) -> Result<Self> {
        retry::within(patience, || beam.check()).await?;
        Ok(Self { name: name.into(), state: Mutex::new(State { beam, last: None }) })
    }

    /// The last receipt, or `None` from a beam that keeps none.
    pub(crate) async fn receipt(&self, patience: Duration) -> Result<Option<Option<Receipt>>> {
        retry::within(patience, || async {
            let mut state = self.state.lock().await;
            let last = state.open().await?;
            Ok((!state.beam.is_idempotent()).then_some(last))
        })
        .await
    }

    pub(crate) async fn begin(&self, patience: Duration) -> Result<()> {
        retry::within(patience, || async { self.state.lock().await.beam.begin().await }).await
    }

    /// Writes a batch unless it has been written. The last receipt must be the writer's own, or
    /// else the one that it `inherits`.
    pub(crate) async fn write(
        &self,
        batch: &Arc<[Messages]>,
        receipt: Receipt,
        inherits: Option<Receipt>,
    ) -> Result<()> {
        retry::forever(|| async {
            let mut state = self.state.lock().await;
            match state.open().await? {
                Some(last) if last.writer == receipt.writer && last.epoch >= receipt.epoch => return Ok(()),
                last @ Some(Receipt { writer, .. }) if writer != receipt.writer && last != inherits => {
                    return Err(self.taken());
                }
                _ => {}
            }
            // After a failure or a cancellation, only opening again tells what was written.
            state.last = None;
            state.beam.write(Arc::clone(batch), receipt).await?;
            state.last = Some(Some(receipt));
            Ok(())
        })
        .await
    }

    pub(crate) fn taken(&self) -> Error {
        Error::Mismatch(format!(
            "beam `{}` has been written to by another ledger or sender of the same name; give this one another name or destination",
            self.name
        ))
    }

    /// Chores can wait for a server to come back, so they are not retried.
    pub(crate) async fn tend(&self) -> Result<()> {
        match self.state.lock().await.beam.tend().await {
            Err(Error::Unavailable { .. }) => Ok(()),
            other => other,
        }
    }

    pub(crate) async fn close(&self, drain: bool) -> Result<()> {
        retry::forever(|| async { self.state.lock().await.beam.close(drain).await }).await
    }
}

impl State {
    async fn open(&mut self) -> Result<Option<Receipt>> {
        match self.last {
            Some(last) => Ok(last),
            None => Ok(*self.last.insert(self.beam.open().await?)),
        }
    }
}
