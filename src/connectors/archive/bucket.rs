//! A folder or an S3 bucket, through `object_store`.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, RetryConfig};

use crate::error::{Error, Result};
use crate::settings::{Options, Place, Remote};

#[derive(Clone)]
pub(super) struct Bucket {
    pub objects: Arc<dyn ObjectStore>,
    pub place: Place,
}

impl Bucket {
    /// Also returns the prefix that the place names within the bucket.
    pub(super) fn open(place: &Place) -> Result<(Self, Path)> {
        let (objects, prefix): (Arc<dyn ObjectStore>, _) = match place {
            Place::Path(folder) => {
                std::fs::create_dir_all(folder).map_err(|error| Error::refused(place, error))?;
                let folder = LocalFileSystem::new_with_prefix(folder).map_err(|error| Error::refused(place, error))?;
                (Arc::new(folder.with_fsync(true)), Path::default())
            }
            Place::S3(remote) => {
                let bucket = s3(place, remote)?.build().map_err(|error| Error::Usage(format!("{place}: {error}")))?;
                (Arc::new(bucket), remote.name.as_str().into())
            }
            other => return Err(Error::Usage(format!("{other} cannot be an archive; use a folder or s3://"))),
        };
        Ok((Self { objects, place: place.clone() }, prefix))
    }

    pub(super) fn explain(&self, error: object_store::Error) -> Error {
        use object_store::Error::{Generic, NotFound, PermissionDenied, Unauthenticated};
        // The body of a refusal may quote the request's credentials.
        match error {
            PermissionDenied { .. } | Unauthenticated { .. } => {
                Error::refused(&self.place, "access is denied; check the credentials")
            }
            NotFound { path, .. } => {
                Error::refused(&self.place, format!("the bucket, or {path} in it, does not exist"))
            }
            Generic { source, .. } if matches!(self.place, Place::S3(_)) => {
                Error::unavailable(&self.place, source.to_string().split('<').next().unwrap_or_default())
            }
            other => Error::refused(&self.place, other),
        }
    }
}

/// The URL's options override the usual `AWS_` variables.
fn s3(place: &Place, remote: &Remote) -> Result<AmazonS3Builder> {
    // Long outages are for our own retries, which say what they wait for.
    let retries = RetryConfig { max_retries: 2, retry_timeout: Duration::from_secs(5), ..RetryConfig::default() };
    let mut builder = AmazonS3Builder::from_env().with_bucket_name(remote.hosts.concat()).with_retry(retries);
    for (name, value) in remote.options.resolve(&Options::default())? {
        let unknown = |_| {
            Error::Usage(format!(
                "{place}: there is no option `{name}`; the usual ones are endpoint, region, access_key_id and secret_access_key"
            ))
        };
        builder = builder.with_config(name.parse().map_err(unknown)?, value);
    }
    let plain = builder.get_config_value(&AmazonS3ConfigKey::Endpoint).is_some_and(|url| url.starts_with("http://"));
    Ok(if plain { builder.with_allow_http(true) } else { builder })
}
