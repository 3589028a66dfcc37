//! A folder or an S3 bucket, through `object_store`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::AmazonS3Builder;
use object_store::aws::AmazonS3ConfigKey::{AccessKeyId, Endpoint, S3Endpoint, Token};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ObjectStore, RetryConfig, RetryError};

use crate::error::{Error, Result};
use crate::settings::{Options, Place, Remote};

/// The codes of status 400 that a retry may cure, from S3 and from the service that gives it credentials.
const PASSING: &[&str] = &["RequestTimeout", "IncompleteBody", "ExpiredToken", "Throttling", "IDPCommunicationError"];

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
        use object_store::Error::{NotFound, PermissionDenied, Unauthenticated};
        let mut causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| (*cause).source());
        let reply = causes.find_map(|cause| cause.downcast_ref::<RetryError>());
        // The body of a reply may quote the request's credentials, so only its code is shown.
        let code = reply.and_then(|reply| Some(reply.body()?.split_once("<Code>")?.1.split_once('<')?.0));
        let (status, coded) =
            (reply.and_then(RetryError::status), code.map(|it| format!(" ({it})")).unwrap_or_default());
        let refuse = |problem: String| Error::refused(&self.place, problem);
        match (&error, status) {
            (PermissionDenied { .. } | Unauthenticated { .. }, _) => {
                refuse(format!("access is denied{coded}; check the credentials"))
            }
            (NotFound { path, .. }, _) => refuse(format!("the bucket, or {path} in it, does not exist")),
            _ if !matches!(self.place, Place::S3(_)) => refuse(error.to_string()),
            (_, Some(status)) => match status.as_u16() {
                400 | 405 | 411 | 413 | 501 if code.is_none_or(|code| !PASSING.contains(&code)) => {
                    refuse(format!("it answered {status}{coded}; check `region` and `endpoint`"))
                }
                _ => Error::unavailable(&self.place, format!("it answered {status}{coded}")),
            },
            _ if error.to_string().contains("incorrectly configured region") => {
                refuse("the bucket is in another region; set `region`".into())
            }
            _ => Error::unavailable(&self.place, error.to_string().split('<').next().unwrap_or_default()),
        }
    }
}

/// The URL's options override the usual `AWS_` variables.
fn s3(place: &Place, remote: &Remote) -> Result<AmazonS3Builder> {
    // Long outages are for our own retries, which say what they wait for.
    let retries = RetryConfig { max_retries: 2, retry_timeout: Duration::from_secs(5), ..RetryConfig::default() };
    let option = |(name, value): (String, String)| match name.parse() {
        Ok(key) => Ok((key, value)),
        Err(_) => Err(Error::Usage(format!(
            "{place}: there is no option `{name}`; the usual ones are endpoint, region, access_key_id and secret_access_key"
        ))),
    };
    let options: HashMap<_, _> =
        remote.options.resolve(&Options::default())?.into_iter().map(option).collect::<Result<_>>()?;
    // The library would prefer the variables' endpoint for S3, and send their session's token with other keys.
    let is_outdone = |key: &_| match key {
        S3Endpoint => options.contains_key(&Endpoint),
        Token => options.contains_key(&AccessKeyId),
        _ => false,
    };
    let variables = std::env::vars_os().filter_map(|(name, value)| {
        let key = name.to_str().filter(|name| name.starts_with("AWS_"))?.to_ascii_lowercase().parse().ok()?;
        Some((key, value.into_string().ok()?)).filter(|(key, _)| !is_outdone(key))
    });
    let builder = AmazonS3Builder::new().with_retry(retries);
    let builder =
        variables.chain(options.clone()).fold(builder, |builder, (key, value)| builder.with_config(key, value));
    let builder = builder.with_bucket_name(remote.hosts.concat());
    let endpoint = builder.get_config_value(&S3Endpoint).or(builder.get_config_value(&Endpoint));
    let plain = endpoint.is_some_and(|url| url.starts_with("http://"));
    Ok(if plain { builder.with_allow_http(true) } else { builder })
}
