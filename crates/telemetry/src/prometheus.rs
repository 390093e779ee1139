//! Keeps every series, and prints them in Prometheus's text format.

use std::{collections::BTreeMap, fmt};

use crate::metrics::{Labels, Sample, word};

/// Seconds: from an API call to a long apply.
const BUCKETS: [f64; 13] = [0.05, 0.25, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 900.0, 3600.0, f64::INFINITY];

/// By name, and then by labels as they are printed.
#[derive(Default)]
pub struct Registry(BTreeMap<String, Family>);

struct Family {
    kind: &'static str,
    series: BTreeMap<Vec<String>, Series>,
}

#[derive(Default)]
struct Series {
    value: f64,
    /// How many times were at most each of [`BUCKETS`]. Empty for a counter or a gauge.
    buckets: Vec<u64>,
}

impl Registry {
    pub fn add(&mut self, name: String, labels: Labels, sample: Sample) {
        let kind = match sample {
            Sample::Count(_) => "counter",
            Sample::Gauge(_) => "gauge",
            Sample::Time(_) => "histogram",
        };
        let labels = labels.iter().map(|(label, value)| format!("{label}=\"{}\"", word(value))).collect();
        let family = self.0.entry(name).or_insert(Family { kind, series: BTreeMap::new() });
        let series = family.series.entry(labels).or_default();
        match sample {
            Sample::Count(count) => series.value += count as f64,
            Sample::Gauge(value) => series.value = value,
            Sample::Time(taken) => {
                series.value += taken.as_secs_f64();
                series.buckets.resize(BUCKETS.len(), 0);
                for (count, limit) in series.buckets.iter_mut().zip(BUCKETS) {
                    *count += u64::from(taken.as_secs_f64() <= limit);
                }
            }
        }
    }
}

impl fmt::Display for Registry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let braced =
            |labels: &[String]| if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        for (name, Family { kind, series }) in &self.0 {
            writeln!(f, "# TYPE {name} {kind}")?;
            for (labels, Series { value, buckets }) in series {
                let Some(total) = buckets.last() else {
                    writeln!(f, "{name}{} {value}", braced(labels))?;
                    continue;
                };
                for (count, limit) in buckets.iter().zip(BUCKETS) {
                    let limit = format!("le=\"{limit}\"").replace("inf", "+Inf");
                    writeln!(f, "{name}_bucket{} {count}", braced(&[labels.as_slice(), &[limit]].concat()))?;
                }
                writeln!(f, "{name}_sum{0} {value}\n{name}_count{0} {total}", braced(labels))?;
            }
        }
        Ok(())
    }
}
