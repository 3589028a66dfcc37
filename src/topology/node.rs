//! A stream's consumers, kept as recipes so that each worker can make its own.

use parking_lot::Mutex;

use crate::plan::{Push, Wiring};

type Recipe<'a, T> = Box<dyn Fn(&Wiring) -> Push<'a, T> + Send + Sync + 'a>;

struct Consumers<'a, T> {
    recipes: Vec<Recipe<'a, T>>,
    /// Set when the stream is cloned, which is the only way to get a second consumer.
    copy: Option<fn(&T) -> T>,
}

pub(super) struct Node<'a, T>(Mutex<Consumers<'a, T>>);

impl<'a, T: 'a> Node<'a, T> {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Consumers { recipes: Vec::new(), copy: None }))
    }

    pub(super) fn connect(&self, recipe: impl Fn(&Wiring) -> Push<'a, T> + Send + Sync + 'a) {
        self.0.lock().recipes.push(Box::new(recipe));
    }

    pub(super) fn allow_fan_out(&self, copy: fn(&T) -> T) {
        self.0.lock().copy = Some(copy);
    }

    /// One worker's copy of everything downstream.
    pub(super) fn instantiate(&self, wiring: &Wiring) -> Push<'a, T> {
        let consumers = self.0.lock();
        let mut pushes: Vec<_> = consumers.recipes.iter().map(|recipe| recipe(wiring)).collect();
        let Some(mut last) = pushes.pop() else { return Box::new(|_, _| Ok(())) };
        match consumers.copy {
            Some(copy) if !pushes.is_empty() => Box::new(move |context, event| {
                pushes.iter_mut().try_for_each(|push| push(context, copy(&event)))?;
                last(context, event)
            }),
            _ => last,
        }
    }
}
