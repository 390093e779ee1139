//! What the recording and the tests have in common.

use std::{fs, path::PathBuf};

use landfall_testbed::{Launch, World};
use serde_json::json;

use crate::harness::*;

/// A plan can be applied only at the absolute path where it was made.
const FOLDER: &str = "landfall-format-1";

pub const OTHER_REPO: &str = "acme/other";

/// What the released server answered to these is part of the recording.
pub const ROUTES: [&str; 4] = [
    "/api/v1/audit",
    "/api/v1/estate",
    "/api/drift/status?repository=acme/infra&type=Github",
    "/api/drift/remediate?repository=acme/infra&type=Github",
];

/// The recorded pull requests, by what had become of each.
pub mod number {
    pub const APPROVED: usize = 1;
    pub const IN_LINE: usize = 2;
    pub const MOVED_TO_FRONT: usize = 3;
    pub const WITHOUT_BACKEND: usize = 4;
    pub const HALF_PLANNED: usize = 5;
    pub const TAKEN_BACK: usize = 6;
    pub const REFUSED: usize = 7;
    pub const HALF_APPLIED: usize = 8;
    pub const INTERRUPTED_AND_CLOSED: usize = 9;
    pub const APPLYING: usize = 10;
    pub const PLANNING: usize = 11;
    pub const UNANSWERED: usize = 12;
    pub const UNDECIDED: usize = 13;
    /// In the other repository.
    pub const OTHER: usize = 1;
}

/// A [`Scene`] in the one folder that the fixtures fit, which others wait for.
pub struct Stage {
    pub scene: Scene,
    _turn: fs::File,
}

impl Stage {
    pub fn new(binary: &str) -> Result<Self> {
        let folder = PathBuf::from("/tmp").join(FOLDER);
        let turn = fs::File::create(folder.with_added_extension("lock"))?;
        turn.lock()?;
        if folder.exists() {
            fs::remove_dir_all(folder)?;
        }
        let mut scene = Scene::new()?;
        let database_url = scene.database_url.take();
        *scene = World::named(binary, FOLDER)?;
        scene.database_url = database_url;
        Ok(Self { scene, _turn: turn })
    }

    /// The path of a file of the recording on this scene's kind of database.
    pub fn fixture(&self, extension: &str) -> PathBuf {
        let store = match self.scene.database_url {
            Some(_) => "postgres",
            None => "sqlite",
        };
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/upgrade/format-1");
        PathBuf::from(folder).join(store).with_extension(extension)
    }

    pub fn launch(&self) -> Result<Launch<'_>> {
        let scene = &self.scene;
        // Runs cannot add files beside a policy, and gates need them to.
        let policy = scene.root().join("naming.rego");
        fs::write(
            &policy,
            "package main\nimport rego.v1\ndeny contains \"banned\" if input.resource_changes[_].name == \"banned\"\n",
        )?;
        let overrides = ["apply_requirements", "workflow", "policy_check"];
        let mut repos = rules(json!({
            "allowed_overrides": overrides,
            "policy_check": false,
            "autodiscover": {"mode": "enabled"},
        }));
        let wait = json!({"run": scene.gate("plan").command()});
        repos["workflows"] = json!({"gated": {"plan": {"steps": [wait, "init", "plan"]}}});
        repos["policies"] = json!({
            "owners": {"users": ["admin"]},
            "policy_sets": [{"name": "naming", "path": policy, "source": "local"}],
        });
        Ok(scene
            .server()
            .repos(repos)
            .flag("enable-policy-checks", true)
            .flag("enable-drift-detection", true)
            .flag("enable-drift-remediation", true)
            .flag("default-tf-version", "1.15.5")
            .flag("parallel-pool-size", 8)
            .flag("lease", "3s")
            // The fixtures grow older, and no sweep may take them.
            .flag("retention", "3650d"))
    }
}
