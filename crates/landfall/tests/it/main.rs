//! Conversations with the real binary, real Terraform and real git. Only GitHub is stood in for.

mod bad_input;
mod bucket;
mod demo;
mod exec;
mod github_app;
mod harness;
mod main_job;
mod postgres;
mod replicas;
mod stacks;
mod waiting;
