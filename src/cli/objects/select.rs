//! The options of `list` and `count`.

use std::collections::BTreeSet;

use futures::TryStreamExt;
use serde_json::Value;

use crate::cli::args::{parse_time, windows};
use crate::cli::output::{print_stream, say};
use crate::error::{Error, Result};
use crate::objects::{Cursor, Objects, Order, Page, Query};
use crate::time::Time;

const OBJECTS_PER_PAGE: usize = 4000;

#[derive(clap::Args)]
pub(super) struct Selection {
    r#type: String,
    /// Only objects with this value; give each field of one index
    #[arg(long = "where", value_name = "FIELD=VALUE")]
    conditions: Vec<String>,
    /// Only objects of this time or later
    #[arg(long, value_name = "TIME", value_parser = parse_time, allow_negative_numbers = true)]
    from: Option<Time>,
    /// Only objects before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time, allow_negative_numbers = true)]
    to: Option<Time>,
    /// Oldest or newest first
    #[arg(long, value_parser = ["asc", "desc"], default_value = "desc", ignore_case = true)]
    order: String,
    /// At most so many; if there are more, a cursor goes to standard error [default: all]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Go on after the page that gave this cursor
    #[arg(long, value_name = "C")]
    cursor: Option<String>,
    /// Let --where name fields beyond an index's, which are then checked object by object
    #[arg(long)]
    allow_filtering: bool,
}

impl Selection {
    pub(super) fn query(&self) -> Result<Query> {
        let order = if self.order.eq_ignore_ascii_case("asc") { Order::Ascending } else { Order::Descending };
        let mut query = Query::of(&self.r#type)
            .during(windows(self.from, self.to)?)
            .order(order)
            .limit(self.limit.unwrap_or(usize::MAX))
            .after(self.cursor.as_deref().map(str::parse::<Cursor>).transpose()?);
        let mut named = BTreeSet::new();
        for condition in &self.conditions {
            let wrong = |problem| Error::Usage(format!("--where {condition}: {problem}"));
            let (field, value) = condition.split_once('=').ok_or_else(|| wrong("the form is FIELD=VALUE"))?;
            if !named.insert(field) {
                return Err(wrong("a field can have only one value; run a query for each"));
            }
            query = query.with(field, value);
        }
        Ok(if self.allow_filtering { query.allow_filtering() } else { query })
    }

    /// Prints page by page, so that a long list needs little memory.
    pub(super) async fn list(&self, objects: &Objects) -> Result<()> {
        let first = Some((self.query()?, self.limit.unwrap_or(usize::MAX)));
        let more = std::cell::Cell::new(None);
        let pages = futures::stream::try_unfold(first, async |next| {
            let Some((query, wanted)) = next else { return Ok(None) };
            let page: Page<Value> = objects.list(&query.clone().limit(wanted.min(OBJECTS_PER_PAGE))).await?;
            let next = match wanted - page.objects.len() {
                0 => {
                    more.set(page.next);
                    None
                }
                wanted => page.next.map(|cursor| (query.after(cursor), wanted)),
            };
            Ok::<_, Error>(Some((futures::stream::iter(page.objects.into_iter().map(Ok)), next)))
        });
        print_stream(pages.try_flatten()).await?;
        if let Some(cursor) = more.take() {
            say(format_args!("there are more: --cursor {cursor}"));
        }
        Ok(())
    }
}
