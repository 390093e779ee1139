//! Sends samples to a statsd agent, from a thread of its own.

use std::{
    net::{ToSocketAddrs, UdpSocket},
    sync::mpsc::{self, Receiver, SyncSender},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use cadence::{StatsdClient, UdpMetricSink, prelude::*};

use crate::metrics::{Labels, Sample, word};

/// The name is looked up again this often, since an agent may move.
const ADDRESS_LASTS: Duration = Duration::from_secs(60);

pub struct Statsd(SyncSender<(String, Sample)>);

impl Statsd {
    pub fn start(address: String) -> Self {
        let (sender, samples) = mpsc::sync_channel(4096);
        thread::spawn(move || {
            loop {
                if let Err(error) = forward(&address, &samples) {
                    tracing::warn!(%error, "cannot send metrics to statsd at {address}");
                    thread::sleep(ADDRESS_LASTS);
                }
            }
        });
        Self(sender)
    }

    /// statsd has no labels, so their values join the name. A full queue drops the sample.
    pub fn send(&self, name: &str, labels: Labels, sample: Sample) {
        let name = labels.iter().fold(name.to_owned(), |name, (_, value)| {
            format!("{name}_{}", word(value))
        });
        let _ = self.0.try_send((name, sample));
    }
}

fn forward(address: &str, samples: &Receiver<(String, Sample)>) -> Result<()> {
    let to = address
        .to_socket_addrs()?
        .min_by_key(|to| to.is_ipv6())
        .context("it has no address")?;
    let socket = UdpSocket::bind(if to.is_ipv6() { "[::]:0" } else { "0.0.0.0:0" })?;
    let client = StatsdClient::from_sink("", UdpMetricSink::from(to, socket)?);
    let since = Instant::now();
    while since.elapsed() < ADDRESS_LASTS {
        match samples.recv()? {
            (name, Sample::Count(count)) => drop(client.count(&name, count)?),
            (name, Sample::Gauge(value)) => drop(client.gauge(&name, value)?),
            (name, Sample::Time(taken)) => drop(client.time(&name, taken)?),
        }
    }
    Ok(())
}
