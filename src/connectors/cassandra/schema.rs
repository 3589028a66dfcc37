//! The tables, and every statement that runs on them.

use scylla::statement::prepared::PreparedStatement;

use super::session::Keyspace;
use crate::error::Result;

pub(super) const TABLES: &[(&str, &str)] = &[
    // Only lightweight transactions write here: mixing in plain writes would break their order.
    ("registers", "(deployment text, name text, version bigint, value blob, PRIMARY KEY ((deployment, name)))"),
    ("shelves", "(deployment text, shelf text, key blob, value blob, PRIMARY KEY ((deployment, shelf), key))"),
    (
        "cells",
        "(table_id bigint, generation bigint, bucket smallint, key blob, batch_id bigint, window_start bigint,
          value blob, PRIMARY KEY ((table_id, generation, bucket), key, batch_id, window_start))",
    ),
    ("batches", "(table_id bigint, batch_id bigint, epoch bigint STATIC, PRIMARY KEY (table_id, batch_id))"),
    ("begun", "(table_id bigint PRIMARY KEY, epoch bigint)"),
];

macro_rules! statements {
    ($($name:ident: $cql:expr,)*) => {
        pub(super) struct Statements {
            $(pub $name: PreparedStatement,)*
        }

        impl Statements {
            pub(super) async fn prepare(keyspace: &Keyspace) -> Result<Self> {
                let ($($name,)*) = futures::try_join!($(keyspace.prepare($cql)),*)?;
                Ok(Self { $($name,)* })
            }
        }
    };
}

// Each write says `TTL 0`, or a table's `default_time_to_live` would make totals fade.
statements! {
    get_register: "SELECT version, value FROM $.registers WHERE deployment = ? AND name = ?",
    create_register: "INSERT INTO $.registers (deployment, name, version, value) VALUES (?, ?, 1, ?)
        IF NOT EXISTS USING TTL 0",
    swap_register: "UPDATE $.registers USING TTL 0 SET version = ?, value = ?
        WHERE deployment = ? AND name = ? IF version = ?",
    put_entry: "UPDATE $.shelves USING TTL 0 SET value = ? WHERE deployment = ? AND shelf = ? AND key = ?",
    list_entries: "SELECT key, value FROM $.shelves WHERE deployment = ? AND shelf = ? AND key >= ? LIMIT ?",
    trim_shelf: "DELETE FROM $.shelves USING TIMESTAMP ? WHERE deployment = ? AND shelf = ? AND key < ?",
    clear_shelf: "DELETE FROM $.shelves USING TIMESTAMP ? WHERE deployment = ? AND shelf = ?",
    put_cell: "UPDATE $.cells USING TTL 0 SET value = ?
        WHERE table_id = ? AND generation = ? AND bucket = ? AND key = ? AND batch_id = ? AND window_start = ?",
    load_cells: "SELECT key, batch_id, window_start, value FROM $.cells
        WHERE table_id = ? AND generation = ? AND bucket = ? AND (key, batch_id, window_start) IN ?",
    read_key: "SELECT key, batch_id, window_start, value FROM $.cells
        WHERE table_id = ? AND generation = ? AND bucket = ? AND key = ?
        AND (batch_id, window_start) >= (?, ?) AND (batch_id, window_start) <= (?, ?)",
    delete_cells: "DELETE FROM $.cells USING TIMESTAMP ? WHERE table_id = ? AND generation = ? AND bucket = ?",
    delete_batches: "DELETE FROM $.batches USING TIMESTAMP ? WHERE table_id = ? AND batch_id < ?",
    scan_cells: "SELECT key, batch_id, window_start, value FROM $.cells
        WHERE table_id = ? AND generation = ? AND bucket = ? AND key > ? LIMIT ?",
    put_batch: "INSERT INTO $.batches (table_id, batch_id) VALUES (?, ?) USING TIMESTAMP ? AND TTL 0",
    list_batches: "SELECT batch_id FROM $.batches WHERE table_id = ? AND batch_id >= ?",
    put_epoch: "UPDATE $.batches USING TIMESTAMP ? AND TTL 0 SET epoch = ? WHERE table_id = ?",
    get_epoch: "SELECT DISTINCT epoch FROM $.batches WHERE table_id = ?",
    delete_epoch: "DELETE FROM $.batches USING TIMESTAMP ? WHERE table_id = ?",
    put_begun: "UPDATE $.begun USING TIMESTAMP ? AND TTL 0 SET epoch = ? WHERE table_id = ?",
    get_begun: "SELECT epoch FROM $.begun WHERE table_id = ?",
}
