//! Git LFS downloads: the batch API, and the storage that its answers point to.

use std::path::PathBuf;

use anyhow::{Context, Result};
use axum::{
    http::{StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

use super::State;
use crate::git::lfs_object;

impl State {
    pub(super) fn lfs_batch(&self, repo: &str, body: &[u8]) -> Result<Response> {
        let request: Value = serde_json::from_slice(body)?;
        let asked = request["objects"].as_array().context("no objects")?;
        let answer = |object: &Value| {
            let mut object = object.clone();
            let oid = object["oid"].as_str().unwrap_or_default().to_owned();
            if self.lfs_object(repo, &oid).is_some() {
                let href = format!("{}/storage/{oid}/{repo}", self.site);
                object["authenticated"] = true.into();
                object["actions"] = json!({"download": {"href": href}});
            } else {
                object["error"] = json!({"code": 404, "message": "Object does not exist"});
            }
            object
        };
        let objects: Vec<_> = asked.iter().map(answer).collect();
        let kind = [(header::CONTENT_TYPE, "application/vnd.git-lfs+json")];
        Ok((kind, json!({"objects": objects}).to_string()).into_response())
    }

    /// Like a bucket behind a signed address, it refuses a request that brings a credential of its own.
    pub(super) fn lfs_storage(&mut self, request: &Parts, repo: &str, oid: &str) -> Response {
        if request.headers.contains_key(header::AUTHORIZATION) {
            return StatusCode::BAD_REQUEST.into_response();
        }
        self.lfs_downloads.push(oid.to_owned());
        let content = self
            .lfs_object(repo, oid)
            .and_then(|path| std::fs::read(path).ok());
        content.ok_or(StatusCode::NOT_FOUND).into_response()
    }

    /// Where an object lies, if the repository has it.
    pub fn lfs_object(&self, repo: &str, oid: &str) -> Option<PathBuf> {
        let path = lfs_object(&self.root.join(format!("{repo}.git")), oid);
        let is_known = self.repos.contains_key(repo) && hex::decode(oid).is_ok();
        (is_known && path.is_file()).then_some(path)
    }
}
