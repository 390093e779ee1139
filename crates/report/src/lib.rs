//! Every sentence that a pull request sees.
