//! Files as spouts.

mod lending;
mod reading;
mod rotation;

use std::io::Write;

use summerhouse::*;

use crate::support::*;

pub(crate) fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

async fn count(site: &Site) -> String {
    counts(&site.run(&wordcount()).await.unwrap()).await
}

fn following(site: &Site) -> Deployment {
    site.deploy_with(&wordcount(), |settings| settings.until_end = false)
}
