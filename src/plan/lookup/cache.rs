//! One worker's cache of a service's answers.

use std::rc::Rc;
use std::time::{Duration, Instant};

use hashbrown::{HashMap, HashSet};

use crate::error::Result;
use crate::plan::{Context, Rejection};

/// A key as long as a UUID lies in the map itself, which spares a cache miss.
pub(super) type Key = smallvec::SmallVec<u8, 40>;

type Answer<W> = Option<Rc<W>>;

/// Gives the values of those of the keys that have one.
pub(super) type Fetch<W> = Box<dyn Fn(&HashSet<Key>) -> Result<Vec<(Key, W)>>>;

/// It has two generations, and no answer moves between them, so each one expires in time.
pub(crate) struct Cache<W> {
    fetch: Fetch<W>,
    capacity: usize,
    lifetime: Duration,
    /// The young and the old, each with the time at which it began.
    generations: [(HashMap<Key, Answer<W>>, Instant); 2],
    wanted: HashSet<Key>,
}

impl<W> Cache<W> {
    pub(super) fn new(fetch: Fetch<W>, capacity: usize, lifetime: Duration) -> Self {
        let generations = [(); 2].map(|()| (HashMap::new(), Instant::now()));
        Self { fetch, capacity, lifetime, generations, wanted: HashSet::new() }
    }

    /// The answer for `key`. While scouting, one that is not here is only noted.
    pub(super) fn get(&mut self, context: &mut Context, key: &[u8]) -> Result<Option<Answer<W>>, Rejection> {
        let cached = |this: &Self| this.generations.iter().find_map(|(answers, _)| answers.get(key)).cloned();
        if let Some(answer) = cached(self) {
            return Ok(Some(answer));
        }
        self.wanted.get_or_insert_with(key, |key| key.into());
        if !context.waits_for_lookup() {
            return Ok(None);
        }
        self.fetch().map_err(|error| context.stop(error))?;
        Ok(cached(self))
    }

    pub(super) fn fetch(&mut self) -> Result<bool> {
        if self.wanted.is_empty() {
            return Ok(false);
        }
        let (found, young) = ((self.fetch)(&self.wanted)?, &mut self.generations[0].0);
        young.extend(self.wanted.drain().map(|key| (key, None)));
        young.extend(found.into_iter().map(|(key, value)| (key, Some(Rc::new(value)))));
        Ok(true)
    }

    /// Forgets the oldest answers if they are too many or too old.
    pub(super) fn age(&mut self) {
        let [(young, began), _] = &self.generations;
        if young.len() > self.capacity / 2 || began.elapsed() >= self.lifetime / 2 {
            self.generations.swap(0, 1);
            self.generations[0] = (HashMap::new(), Instant::now());
        }
        for (answers, began) in &mut self.generations {
            if began.elapsed() >= self.lifetime {
                answers.clear();
            }
        }
    }
}
