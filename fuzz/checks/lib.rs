//! What must hold for any input of each parser. It may depend on `protocol`, `formats` and `agent`.
//!
//! The targets are thin calls of these checks. Those crates' own tests include the same files, and run them on
//! seeded input.

pub mod decode;
pub mod file;
pub mod frames;
pub mod messages;
pub mod registers;
pub mod sensors;
pub mod telegrams;

// Its name among the formats' tests.
use decode as fuzzed;
