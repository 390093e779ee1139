//! Earlier answers by their ETags. GitHub counts no request that it answers with 304.

use bytes::Bytes;
use quick_cache::{Weighter, sync};

use crate::http::Reply;

const MOST_BYTES: u64 = 32 << 20;
/// About what an entry takes beside its texts.
const OVERHEAD: usize = 200;

/// An account and a URL.
pub type Key = (String, String);

#[derive(Clone)]
pub struct Kept {
    pub etag: String,
    pub body: Bytes,
}

#[derive(Clone)]
struct Size;

impl Weighter<Key, Kept> for Size {
    fn weight(&self, (account, url): &Key, kept: &Kept) -> u64 {
        (OVERHEAD + account.len() + url.len() + kept.etag.len() + kept.body.len()) as u64
    }
}

pub struct Cache(sync::Cache<Key, Kept, Size>);

impl Cache {
    pub fn new() -> Self {
        // Few items are promised, because that keeps it in few shards, and no entry can outgrow its shard.
        Self(sync::Cache::with_weighter(128, MOST_BYTES, Size))
    }

    pub fn get(&self, key: &Key) -> Option<Kept> {
        self.0.get(key)
    }

    pub fn keep(&self, key: Key, reply: &Reply) {
        if let Some(etag) = reply.header("etag").filter(|_| reply.status == 200) {
            let etag = etag.to_owned();
            // A slice of the connection's buffer would keep all of that alive.
            let body = Bytes::copy_from_slice(&reply.body);
            self.0.insert(key, Kept { etag, body });
        }
    }
}
