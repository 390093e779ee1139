//! A run does what the same commands do by hand in a fresh clone.
//!
//! Each test describes a repository as people have it. A pull request brings a draft of it, and a push then brings the
//! final edition. One replica plans both, and another one, with an empty disk, applies. The same commit is then
//! deployed by hand. The states must be equal, show the final edition and show nothing of the draft.
//!
//! In any text of a set-up, these words are filled in:
//!
//! | | |
//! |---|---|
//! | `@EDITION@` | `draft`, and then `final` |
//! | `@STATES@` | The folder whose files are compared |
//! | `@HOST@` | The code host |
//! | `@OUTSIDE@`, `@DOWNLOADS@` | The folder of [`Setup::outside`], and its address on the web |
//! | `@PROVIDERS@` | The folder with the archives of HashiCorp's providers |

mod archives;
mod backends;
mod compare;
mod files;
mod git;
mod helm;
mod hooks;
mod providers;
mod setup;
mod submodules_and_lfs;
mod terragrunt;

use setup::Setup;

/// The cluster's test sends these through Jobs, each in the repository of that name.
pub fn for_jobs() -> [(&'static str, Setup); 4] {
    [
        ("acme/archive", archives::built_by_the_plan()),
        ("acme/environment", hooks::virtual_environment()),
        ("acme/generated", hooks::generated_projects()),
        ("acme/units", terragrunt::generated_files()),
    ]
}

/// HCL that runs a script during the plan, as `archive_file` builds its archive.
fn at_plan(script: &str) -> String {
    format!(
        r#"
data "external" "build" {{
  program = ["sh", "-ec", <<SCRIPT
exec 3>&1 >&2
{script}
echo {{}} >&3
SCRIPT
  ]
}}
"#
    )
}

/// HCL that runs a script during the apply, and puts what it prints into the state.
fn at_apply(script: &str) -> String {
    format!(
        r#"
resource "terraform_data" "look" {{
  provisioner "local-exec" {{
    interpreter = ["sh", "-ec"]
    command     = <<SCRIPT
exec > seen-${{self.id}}
{script}
SCRIPT
  }}
}}
resource "terraform_data" "seen" {{
  input = file("seen-${{terraform_data.look.id}}")
}}
"#
    )
}

/// HCL that puts the value of an expression into the state.
fn keeps(expression: &str) -> String {
    format!("\nresource \"terraform_data\" \"kept\" {{\n  input = {expression}\n}}\n")
}

/// HCL that declares a variable and puts its value into the state.
fn keeps_variable(name: &str) -> String {
    format!("variable \"{name}\" {{}}") + &keeps(&format!("var.{name}"))
}

fn calls(source: &str) -> String {
    format!("\nmodule \"called\" {{\n  source = \"{source}\"\n}}\n")
}
