//! The processes that one topology is spread over.

use std::fmt;

use crate::error::{Error, Result};

const SHORTEST_SECRET: usize = 16;

/// Where all processes are, and which of them this is. Process 0 leads.
#[derive(Clone)]
pub struct Cluster {
    pub(crate) addresses: Vec<String>,
    pub(crate) process: usize,
    pub(crate) secret: String,
}

impl Cluster {
    /// `addresses` is `HOST:PORT,HOST:PORT,…`. It and `secret` must be the same for every process.
    ///
    /// # Errors
    /// If an address is malformed or repeated, there is no such process, or the secret is short.
    pub fn new(addresses: &str, process: usize, secret: &str) -> Result<Self> {
        let addresses: Vec<String> = addresses.split(',').map(|address| address.trim().to_owned()).collect();
        let (secret, wrong) = (secret.trim().to_owned(), |problem: String| Err(Error::Usage(problem)));
        for (index, address) in addresses.iter().enumerate() {
            let has_port =
                |(host, port): (&str, &str)| !host.is_empty() && port.parse::<u16>().is_ok_and(|port| port > 0);
            if !address.rsplit_once(':').is_some_and(has_port) || addresses[..index].contains(address) {
                return wrong(format!(
                    "--cluster needs a HOST:PORT of its own for each process, which `{address}` is not"
                ));
            }
        }
        if process >= addresses.len() {
            return wrong(format!("--process counts from 0, so it must be below {}", addresses.len()));
        }
        if secret.len() < SHORTEST_SECRET {
            return wrong(format!(
                "a cluster needs the same SUMMERHOUSE_CLUSTER_SECRET everywhere, of at least {SHORTEST_SECRET} characters"
            ));
        }
        Ok(Self { addresses, process, secret })
    }

    pub(crate) fn name_of(&self, process: usize) -> String {
        format!("process {process} at {}", self.addresses[process])
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster")
            .field("addresses", &self.addresses)
            .field("process", &self.process)
            .finish_non_exhaustive()
    }
}
