//! Every sentence that a pull request sees.

pub mod help;
