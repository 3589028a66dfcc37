//! What a run remembers of a registry's answers.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::client::{Registry, Schema};
use crate::codec::Schemas;
use crate::error::Result;
use crate::retry::Waiter;

const MOST_KEPT: usize = 1000;
/// How long a miss or a refusal stands. It is short, since an id may be given out at any moment.
const MISS_LASTS: Duration = Duration::from_secs(1);
/// With so many misses standing, the next request waits for one to lapse.
const MOST_MISSES: usize = 100;

type Answer = Result<Option<Arc<Schema>>>;

pub(super) struct Cached {
    registry: Arc<Registry>,
    waiter: Waiter,
    /// It is held during a request, so that workers that want one schema ask for it once.
    answers: Mutex<Answers>,
}

#[derive(Default)]
struct Answers {
    found: HashMap<u32, Arc<Schema>>,
    /// The oldest is first.
    missed: Vec<(u32, Instant, Answer)>,
}

impl Cached {
    pub(super) fn new(registry: Registry, waiter: Waiter) -> Self {
        Self { registry: Arc::new(registry), waiter, answers: Mutex::default() }
    }

    fn get(&self, id: u32) -> Answer {
        let Answers { found, missed } = &mut *self.answers.lock();
        if let Some(schema) = found.get(&id) {
            return Ok(Some(Arc::clone(schema)));
        }
        missed.retain(|(_, when, _)| when.elapsed() < MISS_LASTS);
        // A refusal stops the run, so there is no point in asking for any other id either.
        if let Some((.., answer)) = missed.iter().find(|(missed, _, answer)| *missed == id || answer.is_err()) {
            return answer.clone();
        }
        if missed.len() >= MOST_MISSES {
            std::thread::sleep(MISS_LASTS.saturating_sub(missed[0].1.elapsed()));
        }
        let registry = Arc::clone(&self.registry);
        let answer = self.waiter.wait(async move { Ok(registry.schema(id).await?.map(Arc::new)) });
        if let Ok(Some(schema)) = &answer {
            if found.len() >= MOST_KEPT {
                found.clear();
            }
            found.insert(id, Arc::clone(schema));
        } else {
            missed.push((id, Instant::now(), answer.clone()));
        }
        answer
    }
}

impl Schemas for Cached {
    fn find(&self, id: u32) -> Result<Option<String>> {
        Ok(self.get(id)?.map(|schema| schema.text.clone()))
    }

    fn references(&self, id: u32) -> Result<Vec<String>> {
        Ok(self.get(id)?.map(|schema| schema.references.clone()).unwrap_or_default())
    }
}
