//! The Terraform that authors write, and what it means: read from git and from the state files,
//! without asking a server.
//!
//! Each pull request has files and resources of its own, so that no two conflict.

use std::{collections::BTreeMap, fs, sync::LazyLock, time::Duration};

use anyhow::Context;
use landfall_testbed::{Files, REPO, eventually};
use regex::Regex;
use serde_json::Value;

use crate::harness::*;

/// The stack: `APP` reads the outputs of `NET`.
pub const NET: &str = "net";
pub const APP: &str = "app";

const OUTPUTS_OF_NET: &str = "data.terraform_remote_state.net.outputs.";

/// The value of each resource, by its name.
pub type Resources = BTreeMap<String, String>;

/// By directory.
pub type Projects = BTreeMap<String, Resources>;

pub fn project_dir(index: usize) -> String {
    format!("p{index}")
}

pub fn base(world: &Scene, projects: usize) -> Files {
    let dirs = (0..projects).map(project_dir);
    let dirs = dirs.chain([NET, APP].map(str::to_owned));
    let files: Files = dirs.map(|dir| root_module(world, &dir)).collect();
    let state = world.root().join(format!("state/{NET}.tfstate"));
    let source = format!(
        "data \"terraform_remote_state\" \"net\" {{\n backend = \"local\"\n config = {{ path = {state:?} }}\n}}\n"
    );
    files.with(format!("{APP}/net.tf"), source)
}

pub fn root_module(world: &Scene, dir: &str) -> (String, String) {
    let text = world.backend(dir) + &block("main", "\"x\"");
    (format!("{dir}/main.tf"), text)
}

/// A file with one resource. In `NET` it is an output too, and in `APP` it takes that as its value.
pub fn file(dir: &str, name: &str, value: u32) -> (String, String) {
    let own = block(name, &format!("\"{value}\""));
    let text = match dir {
        NET => format!("{own}output \"{name}\" {{ value = terraform_data.{name}.input }}\n"),
        APP => block(name, &format!("{OUTPUTS_OF_NET}{name}")),
        _ => own,
    };
    (path(dir, name), text)
}

pub fn path(dir: &str, name: &str) -> String {
    format!("{dir}/{name}.tf")
}

fn block(name: &str, input: &str) -> String {
    format!("resource \"terraform_data\" \"{name}\" {{ input = {input} }}\n")
}

/// What a commit says that there should be.
pub fn declared(world: &Scene, commit: &str) -> Result<Projects> {
    static MATCH: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"^\w+:(\w+)/.* "(\w+)" \{ input = "?([^"]+)"? \}$"#).unwrap()
    });
    let search = ["grep", "^resource", commit];
    let found = world.hub.state().repo(REPO).git.run(&search)?;
    let mut projects = Projects::new();
    for line in found.lines() {
        let parts = MATCH.captures(line).context("a resource is unreadable")?;
        let [dir, name, value] = parts.extract().1.map(str::to_owned);
        projects.entry(dir).or_default().insert(name, value);
    }
    let outputs = projects[NET].clone();
    for value in projects.values_mut().flat_map(Resources::values_mut) {
        if let Some(output) = value.strip_prefix(OUTPUTS_OF_NET) {
            *value = outputs[output].clone();
        }
    }
    Ok(projects)
}

/// What there is.
pub fn live(world: &Scene, dir: &str) -> Resources {
    let path = world.root().join(format!("state/{dir}.tfstate"));
    // Terraform empties the file before it writes it. One that it was killed over stays empty.
    let read = || match fs::read(&path) {
        Ok(bytes) => Ok(serde_json::from_slice(&bytes).ok()),
        Err(_) => Ok(Some(Value::Null)),
    };
    let state = eventually("a whole state", Duration::from_millis(500), read).unwrap_or_default();
    let entry = |resource: &Value| {
        let input = &resource["instances"][0]["attributes"]["input"]["value"];
        let name = resource["name"].as_str()?;
        Some((name.to_owned(), input.as_str().unwrap_or("?").to_owned()))
    };
    let resources = state["resources"].as_array().into_iter().flatten();
    let managed = resources.filter(|resource| resource["mode"] == "managed");
    managed.filter_map(entry).collect()
}

/// The name of a pull request's resource, in every project that it changes.
pub fn resource_of(pull: usize) -> String {
    format!("r{pull}")
}
