//! Sends each sample as a datagram.

use std::{io, time::Duration};

use tokio::{
    net::{UdpSocket, lookup_host},
    sync::mpsc,
    time::{Instant, sleep},
};

use crate::metrics::{Labels, Sample, word};

/// The name is looked up again this often, since an agent may move.
const ADDRESS_LASTS: Duration = Duration::from_secs(60);

pub struct Statsd(mpsc::Sender<String>);

impl Statsd {
    pub fn start(address: String) -> Self {
        let (sender, mut lines) = mpsc::channel(4096);
        tokio::spawn(async move {
            loop {
                if let Err(error) = forward(&address, &mut lines).await {
                    tracing::warn!(%error, "cannot send metrics to statsd at {address}");
                    sleep(ADDRESS_LASTS).await;
                }
            }
        });
        Self(sender)
    }

    /// statsd has no labels, so their values join the name. A full queue drops the sample.
    pub fn send(&self, name: &str, labels: Labels, sample: Sample) {
        let name = labels.iter().fold(name.to_owned(), |name, (_, value)| format!("{name}_{}", word(value)));
        let _ = self.0.try_send(match sample {
            Sample::Count(count) => format!("{name}:{count}|c"),
            Sample::Gauge(value) => format!("{name}:{value}|g"),
            Sample::Time(taken) => format!("{name}:{}|ms", taken.as_millis()),
        });
    }
}

async fn forward(address: &str, lines: &mut mpsc::Receiver<String>) -> io::Result<()> {
    let to = lookup_host(address).await?.min_by_key(|to| to.is_ipv6()).ok_or(io::ErrorKind::NotFound)?;
    let (socket, since) = (UdpSocket::bind(if to.is_ipv6() { "[::]:0" } else { "0.0.0.0:0" }).await?, Instant::now());
    while since.elapsed() < ADDRESS_LASTS {
        let line = lines.recv().await.ok_or(io::ErrorKind::BrokenPipe)?;
        socket.send_to(line.as_bytes(), to).await?;
    }
    Ok(())
}
