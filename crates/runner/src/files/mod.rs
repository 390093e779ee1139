//! What a hook or a run has made of its folders, in a form that can be stored and laid out again on any machine.

mod bundle;
mod capture;
mod layer;
mod listing;
mod name;
pub mod packages;
mod pieces;
mod rebuilt;
#[cfg(test)]
mod tests;

pub use bundle::{Bundle, Contents, OwnFiles, Planned};
pub use capture::capture;
pub use layer::{Area, Layer, Roots};
pub use listing::{Changes, Listing};
pub use name::Name;
pub use pieces::{LARGEST_PIECE, MOST_PIECES, Piece, Spool};
