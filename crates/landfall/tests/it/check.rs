//! `landfall check`, help and completions.

use std::{fs, process::Command};

use landfall_testbed::hub::{BOT, TOKEN};

use crate::harness::*;

/// The binary, with the variables that point it at the stand-in.
pub fn command(world: &Scene) -> Command {
    let mut command = Command::new(BINARY);
    command
        .current_dir(world.root())
        .env_clear()
        .envs(world.env())
        .envs([
            ("ATLANTIS_GH_HOSTNAME", &*world.hub.hostname),
            ("ATLANTIS_GH_USER", BOT),
            ("ATLANTIS_GH_TOKEN", TOKEN),
            ("ATLANTIS_GH_WEBHOOK_SECRET", "hook"),
            ("ATLANTIS_REPO_ALLOWLIST", "localhost/acme/*"),
            ("ATLANTIS_TF_DOWNLOAD", "false"),
            ("ATLANTIS_DATA_DIR", "data"),
            ("ATLANTIS_ENCRYPTION_KEY", &"k".repeat(32)),
            (
                "ATLANTIS_DATABASE_URL",
                world.database_url.as_deref().unwrap_or_default(),
            ),
        ]);
    command
}

/// The exit code, and all that was printed. `line` is split at spaces.
pub fn landfall(world: &Scene, line: &str) -> Result<(Option<i32>, String)> {
    let output = command(world).args(line.split_whitespace()).output()?;
    Ok((
        output.status.code(),
        String::from_utf8([output.stdout, output.stderr].concat())?,
    ))
}

fn checkout(world: &Scene, atlantis_yaml: &str) -> Result<()> {
    fs::create_dir_all(world.root().join("infra/app"))?;
    fs::write(
        world.root().join("infra/app/main.tf"),
        "terraform {\n  required_version = \"~> 1.5.0\"\n}\n",
    )?;
    Ok(fs::write(
        world.root().join("infra/atlantis.yaml"),
        atlantis_yaml,
    )?)
}

#[test]
fn a_sound_set_up_passes_and_is_told_its_own_differences() -> Result<()> {
    let world = Scene::on(true)?;
    checkout(
        &world,
        "version: 3\nprojects:\n- {name: app, dir: app, depends_on: [network]}\n",
    )?;
    let (code, text) = landfall(&world, "check infra --repo=localhost/acme/infra")?;
    assert_eq!(code, Some(0), "{text}");
    assert_says(
        &text,
        [
            BOT,
            "Postgres answers",
            "Project app: Terraform 1.5.7",
            "\"network\", which is no project",
        ],
    );
    assert!(
        text.contains("--checkout-strategy=branch")
            && !text.contains("Discovery")
            && !text.contains(TOKEN)
    );
    assert!(
        !landfall(&world, "check --checkout-strategy=branch")?
            .1
            .contains("- Checkout")
    );
    assert!(!world.data_dir().exists());
    Ok(())
}

#[test]
fn all_mistakes_are_shown_in_one_go() -> Result<()> {
    let world = Scene::new()?;
    checkout(
        &world,
        "version: 3\nprojects:\n- dir: app\n  workspce: prod\n",
    )?;
    fs::write(
        world.scratch("mine.tmpl"),
        "{{ define \"log\" }}{{ .Verbos }}{{ end }}",
    )?;
    let (code, text) = landfall(
        &world,
        "check infra --repo=localhost/acme/infra --gh-token=wrong --markdown-template-overrides-dir=scratch \
         --ssl-cert-file=scratch/mine.tmpl --ssl-key-file=scratch/mine.tmpl",
    )?;
    assert_eq!(code, Some(1));
    assert_says(
        &text,
        [
            "error  GitHub",
            "error  TLS",
            "mine.tmpl:1:",
            "4 |   workspce: prod",
            "4 checks failed",
        ],
    );
    assert_says(
        &landfall(&world, "check --enable-external-stores")?.1,
        ["needs `external_stores.plan_store`"],
    );
    assert_says(
        &landfall(&world, "check --automerge false")?.1,
        ["--name=false"],
    );
    Ok(())
}

#[test]
fn help_hides_secrets_and_each_shell_gets_completions() -> Result<()> {
    let world = Scene::new()?;
    let (code, help) = landfall(&world, "server --port=junk --help")?;
    assert!(code == Some(0) && help.contains("--gh-token") && !help.contains(TOKEN));
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        assert_says(
            &landfall(&world, &format!("completions {shell}"))?.1,
            ["checkout-strategy", "import-locks"],
        );
    }
    Ok(())
}
