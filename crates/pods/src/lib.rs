//! Runs as Kubernetes Jobs. [`Cluster`] starts a pod, and [`serve`] is what the pod does.
//!
//! The pod makes all the calls, each to any replica, below `/pods/ID`:
//!
//! ```text
//! POST arrival    trades the Job's ticket for a key that only this process knows
//! GET  payload    what to run; 204 until the server has made its last checks
//! GET  objects    the commits, as a git pack
//! POST heartbeat  more of the log; the answer says whether to stop
//! POST outcome
//! ```
//!
//! Each can be repeated. 410 means that this pod is not wanted, or not known.

mod agent;
mod cluster;
mod job;
mod line;
pub mod wire;

pub use agent::serve;
pub use cluster::{Cluster, ClusterError, PodStatus};
pub use job::NewJob;
use landfall_core::Secret;

const URL_VARIABLE: &str = "LANDFALL_POD_URL";
const TICKET_VARIABLE: &str = "LANDFALL_POD_TICKET";

pub fn new_token() -> Secret {
    Secret::new(hex::encode(rand::random::<[u8; 32]>()))
}
