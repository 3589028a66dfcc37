//! The archive of raw records, in a folder or on S3.
//!
//! An object holds one partition's chunks from one segment. Its name is its index:
//! `DEPLOYMENT/ARCHIVE/POSITION/TO_FROM_FIRSTTIME_LASTTIME`, with offsets and epoch milliseconds.

mod bucket;
mod reader;

pub(crate) use reader::ArchiveReader;

use futures::TryStreamExt;
use object_store::GetResult;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use serde::de::DeserializeOwned;

use self::bucket::Bucket;
use crate::codec::stored;
use crate::error::{Error, Result};
use crate::ledger::Chunk;
use crate::settings::Place;

/// An object whose presence says that the archive is here.
const MARKER: &str = "summerhouse-archive";

#[derive(Clone)]
pub(crate) struct Archive {
    bucket: Bucket,
    root: Path,
}

impl Archive {
    /// The archive `id` of a deployment.
    pub(crate) fn open(place: &Place, deployment: &str, id: i64) -> Result<Self> {
        let (bucket, prefix) = Bucket::open(place)?;
        Ok(Self { bucket, root: prefix.join(deployment).join(format!("{id:016x}")) })
    }

    pub(crate) async fn create(&self) -> Result<()> {
        self.put(&self.root.clone().join(MARKER), stored::encode(&MARKER)?).await
    }

    /// Refuses a place other than the one where the archive was created, and an archive of another format.
    pub(crate) async fn check(&self) -> Result<()> {
        let marker = self.root.clone().join(MARKER);
        match self.bucket.objects.get(&marker).await {
            Err(object_store::Error::NotFound { .. }) => Err(Error::Mismatch(format!(
                "{} does not hold this deployment's archive; point --archive at the place that does",
                self.bucket.place
            ))),
            reply => self.decode::<String>(&marker, reply).await.map(drop),
        }
    }

    /// Stores consecutive chunks of one partition. The same chunks always make the same object.
    pub(crate) async fn store(&self, chunks: &[Chunk]) -> Result<()> {
        let (Some(first), Some(last)) = (chunks.first(), chunks.last()) else { return Ok(()) };
        let (earliest, latest) =
            chunks.iter().fold(first.times, |(a, b), chunk| (a.min(chunk.times.0), b.max(chunk.times.1)));
        let name = format!("{:020}_{:020}_{}_{}", last.to, first.from, earliest.millis(), latest.millis());
        self.put(&self.folder(first.position).join(name), stored::encode(&chunks)?).await
    }

    fn folder(&self, position: usize) -> Path {
        self.root.clone().join(position.to_string())
    }

    async fn put(&self, path: &Path, bytes: Vec<u8>) -> Result<()> {
        self.bucket.objects.put(path, bytes.into()).await.map(drop).map_err(|error| self.bucket.explain(error))
    }

    /// The objects of `position` that end after `offset`, in order.
    async fn list(&self, position: usize, offset: u64) -> Result<Vec<Path>> {
        let folder = self.folder(position);
        let listing =
            self.bucket.objects.list_with_offset(Some(&folder), &folder.clone().join(format!("{:020}", offset + 1)));
        let mut paths: Vec<Path> =
            listing.map_ok(|object| object.location).try_collect().await.map_err(|error| self.bucket.explain(error))?;
        // A file manager may have left files of its own in the folder.
        paths.retain(|path| path.filename().is_some_and(|name| name.starts_with(|c: char| c.is_ascii_digit())));
        paths.sort();
        Ok(paths)
    }

    async fn fetch<T: DeserializeOwned>(&self, path: &Path) -> Result<T> {
        self.decode(path, self.bucket.objects.get(path).await).await
    }

    async fn decode<T: DeserializeOwned>(&self, path: &Path, reply: object_store::Result<GetResult>) -> Result<T> {
        let bytes = async { reply?.bytes().await };
        let bytes = bytes.await.map_err(|error| self.bucket.explain(error))?;
        stored::decode(&bytes).map_err(|error| error.found_in(format_args!("{path} in {}", self.bucket.place)))
    }
}
