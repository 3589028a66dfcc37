//! The thread on which a plan's followers run.

use std::sync::mpsc;

use tokio::sync::oneshot;
use tokio_util::sync::DropGuard;

use super::commit::Committer;
use super::ownership::Ownership;
use super::site::Site;
use crate::error::{Error, Result};
use crate::ledger::Outputs;
use crate::plan::follow::{Followed, Followers, News};
use crate::plan::{Idle, Outside};
use crate::retry;
use crate::store::Manifest;

/// Dropping this ends the thread, and whatever else waits on its [`Outside`].
pub(super) struct Following {
    news: mpsc::Sender<(News, oneshot::Sender<Result<Followed>>)>,
    _waiting: DropGuard,
}

impl Following {
    /// `beams` says which beams' messages are made.
    pub(super) fn start(site: &Site<'_>, outside: &Outside, beams: Vec<bool>) -> Result<Self> {
        let (news, inbox) = mpsc::channel();
        let following = Self { news, _waiting: outside.waiter.ended().drop_guard() };
        let (plan, outside, sizes) =
            (site.plan.clone(), outside.clone(), (site.settings.cache_size, site.settings.table_size));
        let follow = move || {
            let mut followers = Followers::new(&plan, &outside, &beams, sizes.0, sizes.1);
            for (news, reply) in inbox {
                let _ = reply.send(followers.step(news));
            }
        };
        std::thread::Builder::new().name("followers".into()).spawn(follow).map_err(Error::worker)?;
        Ok(following)
    }

    /// All earlier epochs must have been applied.
    pub(super) async fn step(&self, news: News) -> Result<Followed> {
        let (reply, followed) = oneshot::channel();
        let _ = self.news.send((news, reply));
        followed.await.map_err(|_| Error::worker("it panicked while it followed a store"))?
    }
}

impl Site<'_> {
    /// Deletes the open windows of stores whose closing is no longer announced.
    pub(super) async fn drop_closings(&self, ownership: &Ownership) -> Result<()> {
        let closers = self.plan.announcers.iter().filter(|announcer| announcer.grace.is_some());
        let is_kept = |name: &String| closers.clone().any(|closer| self.plan.stores[closer.store].name == *name);
        for (name, mark) in ownership.head().await.closing.iter().filter(|(name, _)| !is_kept(name)) {
            ownership.update(|head| _ = head.closing.remove(name), None).await?;
            for shelf in mark.shelves_until(i64::MAX) {
                retry::forever(|| self.ledger().clear(&shelf)).await?;
            }
        }
        Ok(())
    }

    /// Lets views be read, now that all of their cells have been applied.
    pub(super) async fn open_views(&self, filled: &[usize]) -> Result<()> {
        for (place, name) in filled.iter().map(|view| self.store(*view)).collect::<Vec<_>>() {
            Manifest::update(place, name, |manifest| manifest.incomplete = None).await?;
        }
        Ok(())
    }

    /// Commits an epoch that only brings the views up to date with their sources.
    pub(super) async fn refresh_views(&self, committer: &Committer<'_>) -> Result<()> {
        let idle = Idle { lookups: (0..self.plan.lookups.len()).collect(), ..Idle::default() };
        let outside = self.outside(None, idle, Default::default()).await?;
        let (following, epoch) = (Following::start(self, &outside, Vec::new())?, committer.applied() + 1);
        let Followed { cells, filled, .. } = following.step(News { epoch, ..News::default() }).await?;
        let named = cells.into_iter().map(|(view, cells)| (self.plan.stores[view].name.clone(), [cells].into()));
        let mut outputs = Outputs { cells: named.collect(), ..Outputs::default() };
        if committer.decide(epoch, &mut outputs, |_, _| {}).await? {
            committer.apply(epoch, &outputs).await?;
        }
        committer.tidy().await?;
        self.open_views(&filled).await
    }
}
